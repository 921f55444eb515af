"""What becomes of each kind of reply, seen through a whole run."""

import pandas as pd
import pytest

import quantgen as qg
from quantgen.llm import Reply
from tests.mining.scripts import Script, market, mine

BAD = {
    "empty": ("", "reply"),
    "blank": (" \n\t", "reply"),
    "enormous": ("returns + " * 100_000, "reply"),
    "cut off": (Reply("alpha = returns", "cut_off"), "reply"),
    "refused": (Reply("", "refused"), "reply"),
    "prose": ("I think that momentum is a fine idea.", "syntax"),
    "one word": ("Sorry", "syntax"),
    "import": ("import pathlib\npathlib.Path('owned').touch()", "syntax"),
    "dunder": ("alpha = __import__('pathlib').Path('owned').touch()", "syntax"),
    "open": ("alpha = open('owned', 'w')", "syntax"),
    "loop": ("while True:\n    alpha = returns", "syntax"),
    "code before": ("import os\nos.remove('run')\n\nalpha = returns", "syntax"),
    "code after": ("alpha = returns\n\nexit(1)", "syntax"),
    "tower": ("alpha = 9 ** 9 ** 9 ** 9", "syntax"),
    "nested": ("(" * 900 + "returns" + ")" * 900, "syntax"),
    "nested json": ("[" * 19_000, "syntax"),
    "long": ("returns" + " + returns" * 500, "syntax"),
    "costly": ("x = returns\n" + "x = ts_kurt(x, 9)\n" * 90, "syntax"),
    "long window": ("ts_quantile(returns, 9999, 0.5)", "syntax"),
    "control characters": ("Name: \x1b[2J\nalpha = returns\x00", "syntax"),
    "too deep to turn": ("+" * 99 + "returns", "syntax"),
    "a keyword in wide letters": ("\uff49\uff46 = returns\nalpha = \uff49\uff46", "syntax"),
    "unknown field": ("alpha = rank(earnings)", "syntax"),
    "a named symbol": ("returns - symbol('SIM0001', returns)", "syntax"),
    "a sector as a score": ("alpha = sector", "syntax"),
    "a sector as a number": ("neutralize(returns * rank(sector), sector)", "syntax"),
    "a window for a series": ("alpha = max(returns, 20)", "syntax"),
    "negative lag": ("delay(close, 2 - 3) / close", "syntax"),
    "centred window": ("ts_mean(returns, 5, center=True)", "syntax"),
    "whole-sample z-score": ("(returns - returns.mean()) / returns.std()", "syntax"),
    "gaps": ("log(returns)", "missing"),
    "too slow to start": ("ts_mean(returns, 100)", "missing"),
    "a number": ("alpha = 1", "constant"),
    "the same for all": ("cs_mean(returns)", "constant"),
    "a price": ("ts_mean(close, 5) - close", "price level"),
    "a hidden price": ("rank(returns) + rank(log(high))", "price level"),
}


@pytest.fixture(scope="module")
def bad_run(tmp_path_factory):
    folder, replies = tmp_path_factory.mktemp("bad"), [reply for reply, _ in BAD.values()]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr("quantgen.mining.paper_search._REPAIRS", 0)  # so that each row shows its first fault
        return mine(market(), folder / "run", llm=Script(replies), trials=len(BAD)), folder


@pytest.mark.parametrize("name", BAD)
def test_a_bad_reply_is_a_counted_rejection(bad_run, name):
    row = bad_run[0].trials.iloc[list(BAD).index(name)]
    assert (row["tier"], row["rejection"]) == ("rejected", BAD[name][1])
    assert 0 < len(row["reason"]) < 500


def test_a_run_of_nothing_but_bad_replies_ends_in_order(bad_run):
    result, folder = bad_run
    assert [path.name for path in folder.iterdir()] == ["run"]
    assert len(result.study) == len(pd.read_csv(folder / "run" / "trials.csv")) == len(BAD)
    assert "formula" in pd.read_csv(folder / "run" / "alphas.csv")
    assert "no combined signal" in repr(result)
    assert all(figure.to_json() for figure in (result.plot(), result.plot_lineage(), result.plot_correlations()))
    with pytest.raises(qg.QuantgenError, match="No candidate was fit"):
        _ = result.signal
    assert result.report().verdict == "The search found no signal to test."
    assert result.report().plot().to_json()


def test_renaming_or_respelling_a_candidate_does_not_make_it_new(tmp_path):
    replies = [
        "Name: first\nx = ts_mean(returns, 5)\nalpha = x * volume / adv20",
        "Name: second\nother = TS_MEAN(returns,5)  # renamed\n(volume * other) / ts_mean(volume, 20)",
        "-rank(3 * ts_sum(returns, 5) * volume / adv20)",
        "ts_mean(returns, 20)",
        "2 * ts_std(returns, 5)",
    ]
    result = mine(market(), tmp_path, llm=Script(replies), trials=5, known={"risk": "ts_var(returns, 5)"})
    assert result.trials["rejection"].tolist() == ["", "duplicate", "correlated", "", "correlated"]
    assert ["first_1" in reason for reason in result.trials["reason"]] == [False, True, True, False, False]
    assert "your risk" in result.trials["reason"].iloc[4]


def test_a_program_is_repaired_from_the_parsers_message_and_only_once(tmp_path):
    script = Script(
        ["Idea: Losers rebound.\n-sma(returns, 5)", "close", "sma("], repair=["ts_mean(returns, 5)", "low", "(("]
    )
    trials = mine(market(), tmp_path, llm=script, trials=3).trials
    assert "There is no operator 'sma'. Did you mean 'ts_mean'?" in script.asked("repair")[0]
    assert "level of prices" in script.asked("repair")[1]
    assert trials["rejection"].tolist() == ["", "price level", "syntax"]
    assert trials["repairs"].tolist() == [1, 1, 1]
    assert trials["rationale"].iloc[0] == "Losers rebound."


def test_the_judge_sees_only_what_passed_and_no_score_and_its_reason_goes_to_the_repair(tmp_path):
    written = ["Idea: Risk.\nts_std(returns, 5)", "ts_skew(returns, 9)", "ts_kurt(returns, 9)", "log(returns)"]
    verdicts = ["No, that is not risk.", "Nothing is wrong.", "**No**", "Yes.", "no"]
    script = Script(written, judge=verdicts, repair=["ts_std(returns, 20)", "ts_kurt(returns, 20)"])
    result = mine(market(), tmp_path, llm=script, trials=4)
    assert script.asked("judge")[0] == "Idea: Risk.\nalpha = ts_std(returns, 5)"
    assert len(script.asked("judge")) == 5
    assert "that is not risk." in script.asked("repair")[0]
    assert result.trials["rejection"].tolist() == ["", "", "logic", "missing"]
    assert result.trials["rank_ic"].isna().tolist() == [False, False, True, True]


def test_missing_values_are_counted_among_members_only(tmp_path):
    panel = market()
    members = panel["close"].notna() & (panel.symbols < "SIM0010")
    fields = {"close": panel["close"], "eps": panel["volume"].where(members)}
    for name, universe, rejection in [("all", None, "missing"), ("members", members, "")]:
        result = mine(qg.Panel(fields, universe=universe), tmp_path / name, llm=Script(["eps"]), trials=1)
        assert result.trials["rejection"].tolist() == [rejection]
