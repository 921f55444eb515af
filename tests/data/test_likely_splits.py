"""Splits without a record: which bars look like one, and which results they refuse."""

import numpy as np
import pandas as pd
import pytest

import quantgen as qg
from quantgen.errors import DataError, InputError
from quantgen.mining.stages import Stages
from tests.data.samples import DAYS, assert_values, closes, issues_of, load_faulty
from tests.data.test_bad_prices import FREE, candles

USUAL = [(100, 101, 99, 100, 1000)] * 3
REFUSAL = "S0 has a likely split on 2024-03-25 .*2-for-1.*jumps='adjust'.*jumps='accept'"


@pytest.mark.parametrize(
    ("bar", "split"),
    [
        ((50.2, 51, 49.5, 50.5, 2500), "2-for-1"),
        ((50.2, 51, 49.5, 50.5), "2-for-1"),
        ((66.5, 68, 66, 67, 1500), "3-for-2"),
        ((10.1, 10.6, 9.9, 10.4, 30_000), "10-for-1"),
        ((1.0, 1.01, 0.99, 1.0, 1000), "100-for-1"),  # a whole bar in pounds
        ((402, 410, 398, 405, 300), "1-for-4"),
        ((99, 100, 48, 50, 2000), None),  # it fell within the day
        ((52, 58, 42, 50, 2000), None),  # over a wide range
        ((50, 52, 48, 50, 12_000), None),  # on the volume of a panic
        ((199, 201, 198, 200, 30_000), None),  # a bid
        ((75, 75, 75, 75, 20), None),  # locked at a limit
    ],
)
def test_the_gap_the_range_and_the_volume_are_the_evidence(bar, split):
    found = issues_of(load_faulty(candles(*(row[: len(bar)] for row in USUAL), bar)), "likely split")
    assert [(date, split in detail) for date, detail in found[["date", "detail"]].to_numpy()] == (
        [(DAYS[3], True)] if split else []
    )


def test_a_ratio_alone_is_no_evidence():
    assert issues_of(load_faulty(closes(A=[100, 100, 50, 50], B=[10, 20, 10, 10])), "likely split").empty


def market(split=True):
    """Twelve stocks over 120 days. S0 splits 2-for-1 on the sixteenth."""
    rng, dates = np.random.default_rng(0), pd.bdate_range("2024-03-04", periods=120)
    close = pd.DataFrame(100 * np.exp(rng.normal(0, 0.01, (120, 12)).cumsum(axis=0)), dates).add_prefix("S")
    shares = close * 0 + 1
    shares.iloc[15:, 0] = 2 if split else 1
    opens = close.shift().fillna(close)
    prices = {"open": opens, "high": np.maximum(opens, close), "low": np.minimum(opens, close), "close": close}
    return {name: values / shares for name, values in prices.items()} | {"volume": 1000 * shares}


@pytest.fixture(scope="module")
def panel():
    return load_faulty(market())


def hold(symbol, panel, row=0, **options):
    return qg.backtest(pd.DataFrame({symbol: 1.0}, panel.dates[[row]]), panel, costs=FREE, **options)


def test_a_holding_over_a_likely_split_is_refused_until_it_is_settled(panel):
    with pytest.raises(DataError, match=REFUSAL):
        hold("S0", panel)
    right = hold("S0", load_faulty(market(split=False))).equity
    record = pd.DataFrame({"date": panel.dates[[15]], "symbol": "S0", "split": 2})
    adjusted = market() | {"adj_close": market(split=False)["close"]}
    for settled in (load_faulty(panel, jumps="adjust"), load_faulty(market(), actions=record), load_faulty(adjusted)):
        assert_values(hold("S0", settled).equity, right)
        assert_values(settled["raw_close"], market()["close"])
    assert hold("S0", load_faulty(market(), jumps="accept")).equity.iloc[-1] == pytest.approx(right.iloc[-1] / 2)
    with pytest.raises(InputError, match="jumps"):
        qg.load(market(), jumps="apply")


def test_a_vendors_adjusted_close_is_trusted():
    panel = load_faulty(market() | {"adj_close": market()["close"]})
    assert hold("S0", panel).returns.min() < -0.45


def test_backtests_that_the_split_does_not_reach_go_through(panel):
    clean = load_faulty(market(split=False))
    assert_values(hold("S1", panel).equity, hold("S1", clean).equity)
    assert_values(hold("S0", panel, row=15).equity, hold("S0", clean, row=15).equity)
    assert_values(hold("S0", panel, end="2024-03-22").equity, hold("S0", clean, end="2024-03-22").equity)
    assert hold("S0", panel.assign(**market(split=False))).returns.min() > -0.1


def test_the_default_benchmark_leaves_the_move_out_and_a_named_one_is_refused(panel):
    returns = panel["returns"].iloc[1:].copy()
    returns.iloc[14, 0] = np.nan
    assert_values(hold("S1", panel).setup.benchmark.returns, returns.mean(axis=1))
    with pytest.raises(DataError, match=REFUSAL):
        hold("S1", panel, benchmark="S0")


def test_scores_that_read_the_split_are_refused(panel):
    strategy = qg.Strategy("-(close / delay(close, 10))", qg.TopK(1))
    for measure, signal in ((qg.backtest, strategy), (qg.evaluate, strategy.signal)):
        with pytest.raises(DataError, match=REFUSAL):
            measure(signal, panel, start=panel.dates[17])
        late = measure(signal, panel, start=panel.dates[25]).summary()
        assert late["cagr" if measure is qg.backtest else "rank_ic"] != 0


def test_labels_over_the_split_are_refused(panel):
    for measure in (qg.evaluate, qg.alpha.rank_ic):
        with pytest.raises(DataError, match=REFUSAL):
            measure("rank(high / low)", panel)
    assert len(qg.alpha.rank_ic("high / low", panel.select(panel.symbols[1:])).dropna()) == 117


def test_sweeps_fits_and_mining_are_refused(panel):
    with pytest.raises(DataError, match=REFUSAL):
        qg.models.Ridge(features=["returns"]).fit(panel)
    with pytest.raises(DataError, match=REFUSAL):
        qg.models.TransferPortfolio().fit(panel, panel)
    with pytest.raises(DataError, match=REFUSAL):
        Stages.of(panel, panel.dates[110], None, 1, None)
    with pytest.raises(DataError, match=REFUSAL):
        qg.sweep(lambda k: qg.Strategy("-returns", qg.TopK(k)), panel, {"k": [1, 2]})


def test_coarser_bars_keep_the_doubt(panel):
    with pytest.raises(DataError, match="S0 has a likely split on 2024-03-29"):
        hold("S0", panel.resample("1w"))


def test_an_intraday_split_shows_in_the_days_first_bar():
    times = pd.DatetimeIndex([f"2024-03-0{day} {hour}:00" for day in (4, 5, 6) for hour in (10, 11, 12)])
    close = pd.Series([100.0] * 6 + [50.0] * 3, times)
    table = pd.DataFrame({"open": close, "high": close * 1.002, "low": close * 0.998, "close": close})
    panel = load_faulty({"A": table.assign(volume=[9000, 500, 500] * 2 + [18_000, 1000, 1000])}, market="us")
    with pytest.raises(DataError, match="A has a likely split on 2024-03-06 10:00"):
        hold("A", panel)


def test_infy_over_september_2018(real_data):
    def september(**options):
        panel = load_faulty(real_data / "bars" / "in-nifty50-unadjusted", **options)
        weights = pd.DataFrame({"INFY": 1.0}, pd.DatetimeIndex(["2018-08-31"]))
        return panel, qg.backtest(weights, panel, costs=FREE, fill="same_close", end="2018-09-30")

    with pytest.raises(DataError, match="INFY has a likely split on 2018-09-04"):
        september()
    panel, result = september(jumps="adjust")
    close = panel["raw_close"]["INFY"]
    assert result.equity.iloc[-1] / 1e6 == pytest.approx(2 * close["2018-09-28"] / close["2018-08-31"])
    assert len(issues_of(panel, "split")) == 88


def test_a_panel_that_is_loaded_again_or_stored_does_not_lose_its_likely_split(panel, tmp_path):
    dividend = pd.DataFrame({"date": [panel.dates[5]], "symbol": "S0", "dividend": 0.5})
    for source in (load_faulty(market(), actions=dividend), panel.resample("1w")):
        with pytest.raises(DataError, match="S0 has a likely split"):
            load_faulty(source)
        with pytest.raises(DataError, match="S0 has a likely split"):
            qg.data.append(tmp_path / "store", source)
        assert load_faulty(source, jumps="accept").shape == source.shape
    assert load_faulty(panel, jumps="adjust")["returns"].min(axis=None) > -0.1
