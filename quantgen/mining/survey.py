"""Where the base errs and what it covers, as plain formulas that a language model can be told about."""

from quantgen.alpha.signals import score_array
from quantgen.data import Panel
from quantgen.mining.cells import Cells
from quantgen.mining.gains import RefittedPool
from quantgen.mining.grammar import RATIO, Vocabulary

_FROM_BARS = {
    "close / vwap": ("vwap",),
    "high / low": ("high", "low"),
    "(close - low) / (high - low)": ("high", "low"),
    "volume / ts_mean(volume, 20)": ("volume",),
}
_FORMS = ("{}", "ts_mean({}, 20)", "ts_std({}, 20)")
_MOST_SERIES, _MOST_TOLD = 20, 6
_COVERED = 0.1  # the correlation with the base's scores from which it counts as using a formula


class Survey:
    """The level, mean and deviation of each field without a unit, and of a few ratios of a bar's."""

    def __init__(self, vocabulary: Vocabulary, panel: Panel, cells: Cells) -> None:
        series = [text for text, needs in _FROM_BARS.items() if set(needs) <= set(vocabulary.fields)]
        series += [name for name, unit in vocabulary.units if unit == RATIO]
        texts = [form.format(each) for each in series[:_MOST_SERIES] for form in _FORMS]
        self._scores = {text: cells.ranked(score_array(vocabulary.defined(text), panel)) for text in texts}

    def findings(self, pool: RefittedPool) -> tuple[tuple[str, ...], tuple[tuple[str, float], ...]]:
        """Those that the base and this pool have in hand, and those that they err on, with their signed gain."""
        found = {text: pool.gain_of(scores) for text, scores in self._scores.items()}
        errors = sorted(((text, gain) for text, (gain, steady, _) in found.items() if steady), key=lambda e: -abs(e[1]))
        used = {text: abs(likeness) for text, (_, steady, likeness) in found.items() if not steady}
        covered = [text for text in sorted(used, key=lambda text: -used[text]) if used[text] >= _COVERED]
        return tuple(covered[:_MOST_TOLD]), tuple(errors[:_MOST_TOLD])
