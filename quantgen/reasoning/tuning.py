"""Training a local model's LoRA adapter on rewards for its decisions and its reasoning."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from quantgen import storage
from quantgen.core.display import Result, View
from quantgen.core.glossary import labelled
from quantgen.errors import InputError, check_number, require
from quantgen.llm import LocalModel
from quantgen.models.training import Training
from quantgen.models.training.curves import LossCurves
from quantgen.reasoning.rewards import (
    PAPER_BPS,
    Reward,
    check_examples,
    check_reward,
    dynamic_effect_reward,
    market_reward,
)
from quantgen.reasoning.verifier import DEFAULT_JUDGE, SCORES, JudgeLike, as_judge

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_MANIFEST, _KIND, _VERSION = "quantgen.json", "trained adapter", 1
_TRAINING = Training(epochs=1, learning_rate=1e-4, average=0)
_VALIDATION_SHARE = 0.1  # of the dates


@dataclass(frozen=True, eq=False, repr=False)
class TrainedPolicy(Result):
    """The outcome of `train`.

    Attributes:
        folder: the adapter, which `qg.llm.Client` and `Analyst` take as a model's name.
        steps: for each step of this run, the mean `reward`, `return` and scores of the sampled replies.
        curves: by epoch. The validation score is the mean reward.
        trained_until: the last date of any return that it learned from or was chosen by.
    """

    folder: Path
    steps: pd.DataFrame
    curves: LossCurves
    trained_until: pd.Timestamp

    @property
    def notes(self) -> tuple[str, ...]:
        """What the figures do not show."""
        return (f"The validation reward chose the epoch. Test with `assess` after {self.trained_until:%Y-%m-%d}.",)

    def summary(self) -> pd.Series:
        """The kept epoch's validation reward, and how much training there was."""
        fit = self.curves.summary()
        figures = {"validation_reward": fit["validation_score"], **fit[["best_epoch", "epochs"]]}
        return pd.Series({**figures, "steps": len(self.steps), "trained_until": self.trained_until}, dtype=object)

    def plot(self) -> "Figure":
        """The reward and the verifier's scores, step by step."""
        from quantgen.reasoning import plots

        return plots.training(self.steps)

    def view(self) -> View:
        verdict = f"Trained, and not yet tested. It kept epoch {self.curves.best_epoch} of {len(self.curves.epochs)}."
        return View(f"Adapter in {self.folder}", labelled(self.summary()), self.notes, verdict, self.plot)


def train(
    llm: str | os.PathLike[str],
    examples: pd.DataFrame,
    *,
    out: str | os.PathLike[str],
    reward: Reward = dynamic_effect_reward,
    judge: JudgeLike = DEFAULT_JUDGE,
    validation: pd.DataFrame | None = None,
    bps: float = PAPER_BPS,
    group: int = 8,
    batch: int = 4,
    rank: int = 8,
    kl: float = 0.04,
    training: Training = _TRAINING,
    seed: int = 0,
) -> TrainedPolicy:
    """Train a LoRA adapter for a local chat model by GRPO, and save it in the new or empty folder `out`.

    Args:
        llm: a local model's name or folder.
        examples: from `qg.reasoning.examples`.
        reward: a function of the return after costs, and the judge's score. `market_reward` needs no judge.
        validation: later examples, whose mean reward picks the epoch. By default those of the last tenth of the dates.
            Training examples whose returns reach into them are dropped.
        bps: the cost of each side of the round trip. The default is the paper's.
        group, batch: replies to each prompt, and prompts in each step.
        rank: of the adapter, which covers every linear layer but the output.
        kl: weight of the divergence from the untrained model. 0 saves a pass of the network.
        training: epochs, learning rate, checkpoints and device. By default one epoch at 1e-4.
    """
    check_reward(reward, bps)
    for name, count, least in (("group", group, 2), ("batch", batch, 1), ("rank", rank, 1), ("seed", seed, 0)):
        check_number(name, count, at_least=least, whole=True)
    check_number("kl", kl, at_least=0)
    if not isinstance(training, Training) or training.across != "pooled":
        raise InputError(f"training must be a qg.models.Training that leaves across= alone, not {training!r}.")
    folder, name = storage.as_path(out, "out"), LocalModel(llm).name
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty. Name a new folder: a record knows a model by its folder.")
    if (Path(name) / "adapter_config.json").exists():
        raise InputError(f"{name} is itself an adapter. Train its base model, on the examples of both runs.")
    earlier, later = _split(examples, validation)
    storage.write_text(folder / _MANIFEST, "")  # find out now that it cannot be written
    (folder / _MANIFEST).unlink()
    require("peft", extra="llm"), require("pytorch_lightning", extra="deep")
    from quantgen.models.training import loop
    from quantgen.reasoning.grpo import Grpo, Recipe

    chosen = None if reward is market_reward else as_judge(judge)
    task = Grpo(Recipe(name, reward, chosen, bps, group, batch, rank, kl, seed), earlier, later)
    _, curves = loop.train(task, training, seed)
    until = later["settled"].max()
    _save(task.policy.adapted, folder, until)
    steps = pd.DataFrame(task.steps, pd.RangeIndex(1, len(task.steps) + 1, name="step"), ["reward", "return", *SCORES])
    return TrainedPolicy(folder, steps, curves, until)


def trained_until(model: str) -> pd.Timestamp | None:
    """The last date that a model learned from, if it is a folder that `train` wrote."""
    path = Path(model) / _MANIFEST
    if not path.is_absolute() or not path.is_file():
        return None
    return pd.Timestamp(storage.read_versioned(path, _KIND, _VERSION)["trained_until"])


def _split(examples: pd.DataFrame, validation: pd.DataFrame | None) -> tuple[pd.DataFrame, pd.DataFrame]:
    check_examples(examples)
    if validation is None:
        dates = examples["date"].drop_duplicates().sort_values()
        validation = examples[examples["date"] >= dates.iloc[-max(1, round(_VALIDATION_SHARE * len(dates)))]]
    check_examples(validation)
    first = validation["date"].min()
    earlier = examples[examples["settled"] <= first]
    if earlier.empty:
        raise InputError(
            f"No example's return is settled by {first:%Y-%m-%d}, when validation starts. Add earlier ones."
        )
    return earlier, validation


def _save(adapted: Any, folder: Path, until: pd.Timestamp) -> None:
    """The file that makes the folder an adapter comes last, so half of one is never loaded."""
    storage.write_versioned(folder / _MANIFEST, _KIND, _VERSION, {"trained_until": until.isoformat()})
    with tempfile.TemporaryDirectory() as scratch:
        adapted.save_pretrained(scratch, save_embedding_layers=False)
        for name in ("adapter_model.safetensors", "adapter_config.json"):
            with storage.atomic_path(folder / name) as temporary:
                temporary.write_bytes((Path(scratch) / name).read_bytes())
