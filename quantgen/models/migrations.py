"""Earlier versions of a saved model's tree, as today's."""

from typing import Any

_READ_FEATURES = ("MTMD", "Network", "Ridge", "Sklearn", "XGBoost")


def migrated(tree: Any, version: int) -> Any:
    """The tree with the settings and learned values that its version took for granted."""
    if version >= 3 or not isinstance(tree, dict | list):
        return tree
    if isinstance(tree, list):
        return [migrated(item, version) for item in tree]
    tree = {name: migrated(item, version) for name, item in tree.items()}
    if version < 2 and tree.get("class") in _READ_FEATURES and "learned" in tree:
        tree["learned"]["shared"] = []
    if version < 2 and tree.get("class") == "MTMD":
        tree["settings"] |= {"form": "released", "loss": "mse"}
    if tree.get("class") == "RiskRanker":
        tree["settings"]["method"], tree["learned"]["outlook"] = "paper", None
    return tree
