"""The state of an unfinished fit, as one safetensors file. Lightning's own checkpoints are pickles."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from quantgen.errors import DataError
from quantgen.storage import atomic_path, check_version

_VERSION = 1


def write_checkpoint(path: Path, state: dict[str, Any]) -> None:
    """Write tensors and plain values, nested in dicts, lists and tuples, atomically."""
    tensors: dict[str, Tensor] = {}

    def encode(value: Any) -> Any:
        if isinstance(value, Tensor):
            tensors[name := str(len(tensors))] = value.detach().cpu().contiguous().clone()
            return {"tensor": name}
        if isinstance(value, dict):  # as pairs, since an optimiser's keys are numbers
            return {"pairs": [[key, encode(item)] for key, item in value.items()]}
        return [encode(item) for item in value] if isinstance(value, list | tuple) else value

    outline = json.dumps(encode(state))
    with atomic_path(path) as temporary:
        temporary.write_bytes(save(tensors, {"version": str(_VERSION), "outline": outline}))


def read_checkpoint(path: Path) -> dict[str, Any]:
    """What `write_checkpoint` wrote, with lists for tuples."""

    def decode(value: Any) -> Any:
        if isinstance(value, dict) and "tensor" in value:
            return file.get_tensor(value["tensor"]).clone()
        if isinstance(value, dict):
            return {key: decode(item) for key, item in value["pairs"]}
        return [decode(item) for item in value] if isinstance(value, list) else value

    try:
        with safe_open(path, "pt") as file:
            check_version(path, int(file.metadata()["version"]), _VERSION)
            return decode(json.loads(file.metadata()["outline"]))
    except DataError:
        raise
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise DataError(f"Cannot resume from {path}: {error}. Delete it to start this fit again.") from error
