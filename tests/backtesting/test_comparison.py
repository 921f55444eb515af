import numpy as np
import pandas as pd
import pytest

import quantgen as qg
from quantgen.backtesting.comparison import Comparison, Curve
from tests.backtesting.bars import at_close, closes, once
from tests.backtesting.test_reports import HOSTILE, Page

PANEL = qg.datasets.simulate(symbols=40, days=500, signal=0.1)
COSTS = qg.Costs(bps=1, cash_rate=0.03)


def run(signal, **options):
    return qg.backtest(signal, PANEL, **{"costs": COSTS} | options)


def test_on_the_same_dates_each_run_has_its_own_summarys_figures(tmp_path):
    runs = {"true": run("signal"), "noise": run("volume")}
    result = qg.compare({"true": runs["true"], "noise": runs["noise"].save(tmp_path).parent})
    for name, each in runs.items():
        figures = ["cagr", "volatility", "sharpe", "max_drawdown"]
        assert result.summary().loc[name, figures].tolist() == pytest.approx(each.summary()[figures].tolist())
    gap = result.differences().loc["noise"]
    assert gap["sharpe"] == pytest.approx(runs["noise"].summary()["sharpe"] - runs["true"].summary()["sharpe"])
    assert gap["return"] == pytest.approx(
        (runs["noise"].returns - runs["true"].returns).mean() * PANEL.periods_per_year
    )
    assert result.verdict.startswith("true has the highest") and result.verdict.endswith("it beat noise.")


def test_pairing_finds_a_small_steady_difference():
    result = qg.compare({"cheap": run("signal"), "dear": run("signal", costs=qg.Costs(bps=1.2, cash_rate=0.03))})
    gap = result.differences().loc["dear"]
    assert gap["sharpe_margin"] < -gap["sharpe"] < result.summary()["sharpe_margin"].min() / 5


def test_equal_sharpe_ratios_are_told_apart_one_time_in_twenty():
    rng, dates, alarms = np.random.default_rng(0), pd.bdate_range("2020", periods=500), []
    for _ in range(200):
        common, own = rng.standard_t(6, 500), rng.standard_t(6, (2, 500))
        returns = np.array([[0.004], [0.012]]) * (0.1 + common + own / 2)
        curves = {
            name: Curve(pd.DataFrame({"total": each, "excess": each}, dates), 252, ())
            for name, each in zip("ab", returns, strict=True)
        }
        alarms.append(Comparison.of(curves).differences().loc["b", "sharpe_p_value"] < 0.05)
    assert 0.015 <= np.mean(alarms) <= 0.09


def test_other_calendars_are_compounded_to_the_shared_closes():
    sparse = qg.Panel({"close": PANEL["close"].iloc[100::3]})
    weights = {PANEL.symbols[0]: 1}
    result = qg.compare({name: at_close(weights, panel) for name, panel in {"all": PANEL, "few": sparse}.items()})
    assert result.growth.index.equals(sparse.dates) and "Only shared closes" in repr(result)
    np.testing.assert_allclose(result.returns["all"], result.returns["few"], atol=1e-12)


def test_intraday_beside_daily_is_compared_by_day():
    hours = pd.date_range("2024-01-01", periods=480, freq="h", tz="UTC")
    close = PANEL["close"].iloc[:480, :1].set_axis(hours)
    by_day = close.resample("D").last().tz_localize(None)
    runs = {
        name: at_close({close.columns[0]: 1}, qg.Panel({"close": each}))
        for name, each in {"h": close, "d": by_day}.items()
    }
    returns = qg.compare(runs).returns
    assert len(returns) == 19
    np.testing.assert_allclose(returns["h"], returns["d"], atol=1e-12)


def test_a_ruined_run_has_no_sharpe_ratio():
    panel = closes(A=[10, 9, 10, 9, 30, 5])
    result = qg.compare(
        {side: at_close(once(panel, A=weight), panel) for side, weight in {"long": 1, "short": -1}.items()}
    )
    assert result.summary()["sharpe"].isna().tolist() == [False, True] and "short: Ruined" in repr(result)


def test_the_report_is_one_file_in_which_names_stay_text(tmp_path):
    result = qg.compare({HOSTILE: run("signal"), "date": run("volume")})
    page = Page(result.save(tmp_path).read_text(encoding="utf-8"))
    assert result.verdict in page.text and len(page.charts[0]["data"]) == 6
    assert "img" not in {tag for tag, _ in page.tags} and "<img" not in str(page.charts)
    assert pd.read_csv(tmp_path / "runs.csv")["run"].tolist() == [HOSTILE, "date"]


def test_what_cannot_be_compared_is_named():
    early, late = run("signal", end="2015-06"), run("signal", start="2016")
    refusals = {"share no period": {"a": early, "b": late}, "2 to 30": [early]}
    for words, runs in (refusals | {"not a Series": [early, late.returns], "a dict or a list": early}).items():
        with pytest.raises(qg.QuantgenError, match=words):
            qg.compare(runs)


def test_no_run_wins_by_its_risk_free_rate_or_in_sample():
    result = qg.compare([run("signal"), run("signal", risk_free=0.2)])
    assert result.differences().loc["signal (2)", "sharpe"] == pytest.approx(0) and "beat" not in result.verdict

    def fitted(panel):
        return panel["signal"]

    fitted.trained_until = PANEL.dates[-1]
    assert "no evidence" in qg.compare([run(fitted), run("volume")]).verdict


def test_it_replaces_no_report_but_its_own(tmp_path):
    one = run("signal")
    page = one.save(tmp_path).read_bytes()
    with pytest.raises(qg.QuantgenError, match="would be lost"):
        qg.compare([one, run("volume")]).save(tmp_path)
    assert (tmp_path / "report.html").read_bytes() == page
