"""Everything that is said to a language model. No prompt holds a symbol, a date or a value from the data.

Each conversation starts with what all of its kind share, then what a generation shares, and ends with its own task,
because a local model and many hosts compute a shared beginning only once.
"""

import json
from collections.abc import Sequence

from quantgen.alpha.formula.operators import OPERATORS
from quantgen.mining.agents import GUIDANCE, Agent
from quantgen.mining.candidates import BOTH, CROSSOVER, FRESH, MUTATION, SCORED, Brief, Candidate, Feedback, one_line
from quantgen.mining.fitness import MEASURES, QUALIFYING_BAR
from quantgen.mining.grammar import AFTER_FIRST_LINE, START, Vocabulary, lark

Chat = list[dict[str, str]]

_WORDS = r"( [a-z'-]{1,16},?){3,22}\."
SENTENCE_GRAMMAR = f"start: /[A-Z][a-z-]{{0,14}},?{_WORDS}/"
VERDICT_GRAMMAR = 'start: "yes" | "no"'

_RULES = """You are a quantitative researcher. You write alphas: short programs that give each stock a score on each \
bar, so that higher scores come before higher returns over the next {horizon}.

Fields: {fields}. `returns` is the change in `close`.
Operators, where n is a number of bars:
{operators}
You may also use + - * / and comparisons. Nothing else exists: no Python, no loops, no indexing.
Prices have different scales, so always divide a price by a price.

Answer with the economic idea in one sentence, a name, and a few lines that end in `alpha = `. Write nothing else."""

_TREND = "a = pct_change(close, 60)\nb = ts_std(returns, 60)\nalpha = a / b"
_STREAK = "alpha = ts_sum(sign(returns), 10)"
_PEAK = "alpha = close / ts_max(close, 40)"
_TASKS = {
    MUTATION: "Change this alpha to make it better",
    CROSSOVER: "Join the best parts of these two alphas in a new one",
    BOTH: "Join these two alphas in a new one, then change a part of it",
}
_EXAMPLES = [
    (
        "Theme: How much a stock has earned for its risk.\nWrite a new alpha with pct_change, ts_std, close, returns.",
        f"Idea: Stocks with smooth gains keep rising, as few notice them.\nName: smooth_gain\n{_TREND}",
    ),
    (
        f"{_STREAK}\n{_TASKS[MUTATION]}, without ts_sum.",
        "Idea: Stocks that rose on the latest days gain, as buyers persist.\nName: fresh_streak\n"
        "alpha = decay_linear(sign(returns), 20)",
    ),
    (
        f"{_PEAK}\n\n{_STREAK}\n{_TASKS[CROSSOVER]}, without 40 or ts_sum.",
        "Idea: Stocks that climb steadily to a peak break it, as sellers run out.\nName: peak_streak\n"
        "a = close / ts_max(close, 20)\nb = ts_mean(sign(returns), 10)\nalpha = rank(a) + rank(b)",
    ),
]
_GAIN_RULES = """
The researcher already has a model, the base. An alpha is worth only what it adds to the base, and one that changes \
slowly costs less to trade. Give the idea and its shape: windows, signs and sums are tuned afterwards.{derived}"""
_GAIN_EXAMPLES = [
    (
        "Theme: How much a stock has earned for its risk.\nBuild on: ts_mean(returns, 20)\n"
        "Write a new alpha with ts_mean, ts_std, rank, returns.",
        "Idea: Stocks with smooth gains keep rising, as few notice them.\nName: smooth_gain\n"
        "a = ts_mean(returns, 20)\nb = ts_std(returns, 60)\nalpha = rank(a) - rank(b)",
    ),
    (
        "Theme: Whether a stock repeats itself.\nBuild on: high / low\n"
        "Write a new alpha with ts_corr, delay, ts_mean, high, low.",
        "Idea: Stocks whose wide days come in runs fall, as doubt lingers.\nName: range_runs\n"
        "a = high / low\nb = delay(high / low, 1)\nalpha = -ts_corr(a, b, 40)",
    ),
    (
        f"{_STREAK}\nBuild on: high / low\nRevise this alpha with ts_sum, sign, rank, high, low, returns.",
        "Idea: Stocks that rise on quiet days gain, as buyers persist.\nName: quiet_streak\n"
        "alpha = ts_sum(sign(returns) * rank(low / high), 10)",
    ),
]
_REWORDED = {
    "light": "The return that a stock has made for each unit of risk.",
    "moderate": "How much a stock has earned for its risk, over weeks and over months.",
    "creative": "Investors overlook quiet gains and chase loud ones.",
    "divergent": "Whether the risk of a stock is rising faster than its price.",
    "concrete": "The mean of daily returns divided by their deviation.",
}
_JUDGE = (
    "You review alphas: programs that score stocks by their coming return. Say yes if the program computes something "
    "meaningful that fits its idea, in either direction. Say no if it does not, and then say why in one sentence."
)
_VERDICTS = [
    (f"Idea: Stocks with smooth gains keep rising, as few notice them.\n{_TREND}", "yes"),
    ("Idea: Stocks that are stocks are an alpha.\nalpha = returns - returns + sign(abs(returns))", "no"),
    (f"Idea: Stocks that near their peak stall, as holders take profits.\n{_PEAK}", "yes"),
    (f"Idea: Stocks with many up days gain, as demand is steady.\n{_STREAK}", "yes"),
]
_WEAKNESSES = {
    "rank_ic": "it does not predict",
    "rank_icir": "it is unsteady",
    "ic": "its extreme values mislead",
    "icir": "its extreme values are unsteady",
    "mi": "it carries little information",
}


def alpha_grammar(vocabulary: Vocabulary, lead: str = "") -> str:
    """The form of a reply that holds an alpha. With a `lead`, which a small model would ignore, it starts from that."""
    program = " ".join([json.dumps(f"a = {lead}\n"), AFTER_FIRST_LINE]) if lead else START
    start = f'start: "Idea: " IDEA "\\nName: " NAME "\\n" {program}'
    idea = f"IDEA: /Stocks (that|with|whose){_WORDS}/"  # which turns a small model from slogans to claims
    return "\n".join([start, idea, "NAME: /[a-z]{2,14}(_[a-z]{2,14})?/", lark(vocabulary)])


def opening(vocabulary: Vocabulary, horizon: int) -> Chat:
    """The rules and examples that every request for an alpha starts with."""
    return _chat(_rules(vocabulary, horizon), _EXAMPLES)


def gain_opening(vocabulary: Vocabulary, horizon: int) -> Chat:
    """The same for a search for what the base lacks."""
    derived = "".join(f"\n`{name}` is {text}." for name, text in vocabulary.derived)
    return _chat(_rules(vocabulary, horizon) + _GAIN_RULES.format(derived=derived), _GAIN_EXAMPLES)


def _rules(vocabulary: Vocabulary, horizon: int) -> str:
    return _RULES.format(
        horizon="bar" if horizon == 1 else f"{horizon} bars",
        fields=", ".join(vocabulary.fields),
        operators=_operator_lines(vocabulary.operators),
    )


def gain_task(brief: Brief, feedback: Feedback, vocabulary: Vocabulary) -> str:
    """What a generation is told of the base and of earlier candidates, and then what is asked for one."""
    errors = [f"{text} ({'under' if gain > 0 else 'over'}rated)" for text, gain in feedback.errors]
    told = {
        "The base covers": feedback.covered,
        "The base errs on stocks with a high": errors,
        "Added nothing": [one_line(each.program.replace("\n", "; ")) for each in feedback.failures],
        "Added to the base": [one_line(each.program.replace("\n", "; ")) for each in feedback.effective],
    }
    briefing = "".join(f"{heading}: {' | '.join(lines)}\n" for heading, lines in told.items() if lines)
    start = brief.parents[0].program if brief.parents else f"Theme: {brief.agent.theme}"
    lead, words = brief.guidance and f"Build on: {brief.guidance}\n", [*vocabulary.operators, *vocabulary.fields]
    order = "Revise this alpha" if brief.parents else "Write a new alpha"
    return f"{briefing}\n{start}\n{lead}{order} with {', '.join(words)}.".lstrip()


def task(brief: Brief, feedback: Feedback, theme: str, vocabulary: Vocabulary) -> str:
    """What is asked for one candidate. `theme` is the agent's, as reworded."""
    if brief.operation == FRESH:
        words = ", ".join([*vocabulary.operators, *vocabulary.fields])
        order = f"Theme: {brief.agent.theme} {theme}\nWrite a new alpha with {words}."
    else:
        parents = "\n\n".join(parent.program for parent in brief.parents)
        without = f", without {' or '.join(vocabulary.banned)}" if vocabulary.banned else ""
        order = f"{parents}\n{_TASKS[brief.operation]}{without}."
    return "".join([*(f"{_lesson(each)}\n\n" for each in (*feedback.failures, *feedback.effective)), order])


def repair(candidate: Candidate) -> str:
    """The request to put a candidate right."""
    assert candidate.rejection is not None
    shown = f"Idea: {candidate.rationale}\n{candidate.program[:1000]}"
    return f"{shown}\nThis alpha was refused. {candidate.rejection.message[:500]}\nWrite a correct one."


def rewording(agent: Agent, mode: str) -> Chat:
    """The request to reword a theme."""
    theme = "How much a stock has earned for its risk."
    examples = [(f"Theme: {theme}\n{GUIDANCE[each]}", text) for each, text in _REWORDED.items()]
    chat = _chat("You reword themes for research on stocks. Answer in one sentence.", examples)
    return [*chat, user(f"Theme: {agent.theme}\n{GUIDANCE[mode]}")]


def judging(idea: str, program: str) -> Chat:
    """The request for a verdict on a candidate's logic. The judge sees no score."""
    return [*_chat(_JUDGE, _VERDICTS), user(f"Idea: {idea}\n{program}")]


def user(text: str) -> dict[str, str]:
    """A message of ours."""
    return {"role": "user", "content": text}


def _chat(system: str, examples: Sequence[tuple[str, str]]) -> Chat:
    turns = [turn for asked, answer in examples for turn in (user(asked), {"role": "assistant", "content": answer})]
    return [{"role": "system", "content": system}, *turns]


def _lesson(candidate: Candidate) -> str:
    fitness, floors = candidate.measured, dict(zip(MEASURES, QUALIFYING_BAR.floors, strict=True))
    weak = [words for name, words in _WEAKNESSES.items() if getattr(fitness, name) < floors[name]]
    if candidate.tier == SCORED:
        verdict = f"Failed, as {weak[0] if weak else 'others do better'}"
    else:
        verdict = "Worked" if fitness.sign > 0 else "Worked in reverse"
    scores = f"RankIC {fitness.sign * fitness.rank_ic:.3f}, RankICIR {fitness.rank_icir:.2f}"
    return f"{verdict} ({scores}):\n{candidate.program}"


def _operator_lines(names: Sequence[str]) -> str:
    """A line for the operators of each axis and form."""
    axes = {"cell": "on each value", "time": "over a stock's past", "symbols": "across stocks"}
    groups: dict[str, list[str]] = {}
    for operator in (OPERATORS[name] for name in names):
        shown = [each for each in operator.parameters if each.kind != "min_periods" and each.default != "sector"]
        arguments = ", ".join("n" if each.kind in ("window", "lag") else each.name for each in shown)
        groups.setdefault(f"({arguments}) {axes[operator.axis]}", []).append(operator.name)
    return "\n".join(one_line(f"f{form}: {', '.join(members)}") for form, members in groups.items())
