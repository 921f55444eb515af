"""The ranker's settings, which its fits read."""

from dataclasses import dataclass, field

from quantgen.errors import InputError, check_choice, check_number
from quantgen.models.risk_ranker.network import SIZES
from quantgen.models.training import Training
from quantgen.models.training.portable import TrainedModel


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Settings(TrainedModel):
    """The fields of `RiskRanker`, which describes them."""

    method: str = "edge"
    share: float = 0.01
    loss: str = "profit"
    top: int | tuple[int, ...] = (50, 6)
    pairs: str = "rest"
    profit_scale: float | None = None
    bounded: bool = False
    across_traders: bool = True
    group: int = 100
    groupings: int = 4
    two_step: bool = False
    size: str = "small"
    pretraining: int = 3
    seed: int = 0
    training: Training = field(default=Training(epochs=12, patience=3, learning_rate=6e-3))

    def __post_init__(self) -> None:
        check_number("share", self.share, above=0, at_most=0.5)
        check_choice("method", self.method, ("edge", "paper"))
        check_choice("loss", self.loss, ("profit", "cross_entropy"))
        check_choice("pairs", self.pairs, ("rest", "top"))
        check_choice("size", self.size, SIZES)
        tops = tuple(self.top) if isinstance(self.top, list | tuple) and self.top else (self.top,)
        for top in tops:
            check_number("top", top, at_least=2 if self.pairs == "top" else 1, whole=True)
        object.__setattr__(self, "top", tops)
        for name, bound in {"group": 2, "groupings": 1, "pretraining": 0, "seed": 0}.items():
            check_number(name, getattr(self, name), at_least=bound, at_most=2**32, whole=True)
        if self.profit_scale is not None:
            check_number("profit_scale", self.profit_scale, above=0)
        if not isinstance(self.training, Training) or self.training.across != "pooled":
            raise InputError(f"training must be a qg.models.Training(...) without across=, not {self.training!r}.")
