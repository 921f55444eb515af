"""Bad prices size no order, and hold up no other name's exit."""

import numpy as np
import pandas as pd
import pytest

import quantgen as qg
from quantgen.live import LimitError, Limits, StaleDataError
from tests.live.desk import answer, bars, decide, filled, fixed, listed, panel_of, quietly, signal_line, simulated

FREE = qg.Costs()
REVERSAL = qg.Strategy("-ts_mean(returns, 5)", qg.TopK(3), costs=FREE)
FIELDS = ["open", "high", "low", "close", "volume"]


def rows_of(panel):
    return pd.DataFrame({name: panel[name].stack() for name in FIELDS}).reset_index()


def changed(rows, symbol, date, fields, factor):
    rows = rows.copy()
    rows.loc[(rows["symbol"] == symbol) & (rows["date"] == date), fields] *= factor
    return panel_of(rows)


def test_a_close_in_the_wrong_unit_orders_nothing(tmp_path):
    closes = qg.datasets.sp500().since("2022")["close"].copy()
    closes.iloc[-1, closes.columns.get_loc("KO")] /= 100
    with pytest.raises(LimitError, match=rf"KO -99.0%.*--vouch KO@{closes.index[-1]:%Y-%m-%d}$"):
        decide(REVERSAL, panel_of(closes), tmp_path, 100_000)
    assert not list(tmp_path.glob("2*"))


@pytest.mark.parametrize(("field", "factor"), [("close", 0.85), ("close", 1.2), ("high", 0.5), ("low", 0.01)])
def test_a_bar_that_contradicts_itself_is_not_traded(field, factor, tmp_path):
    panel = simulated(symbols=4, days=30)
    name, date = panel.symbols[0], panel.dates[-1]
    with pytest.raises(qg.QuantgenError, match=f"--vouch {name}@{date:%Y-%m-%d}$"):
        decide(fixed(**{name: 1}), changed(rows_of(panel), name, date, field, factor), tmp_path, holdings={name: 1})


def test_a_wrong_traded_close_beside_a_right_adjusted_one(tmp_path):
    table = bars(A=[100, 101, 1.02]).assign(adj_close=[50, 50.5, 51])
    with pytest.raises(LimitError, match=r"traded close -99.0%"):
        decide(fixed(A=1), panel_of(table), tmp_path)


def test_a_move_beyond_the_exchanges_limit_is_a_bonus_issue_that_the_data_lacks(tmp_path):
    closes = 13 + 0.01 * np.arange(30)
    closes[-1] = 10.2
    with pytest.raises(LimitError, match="-23.2% is over the exchange's limit"):
        decide(fixed(**{"600999": 1}), panel_of(bars(market="cn", **{"600999": closes}), "cn"), tmp_path)


def test_a_split_the_day_before_does_not_take_the_account(real_data, tmp_path):
    rows = pd.read_parquet(real_data / "bars" / "in-nifty50-unadjusted" / "bars.parquet")
    rows = rows[pd.to_datetime(rows["date"]).between("2018-06-01", "2018-10-01")]
    strategy, options = qg.Strategy(REVERSAL.signal, qg.TopK(1)), {"asof": "2018-09-05", "cash": 1e6}
    with pytest.raises(LimitError, match="2-for-1 split.*--vouch INFY@2018-09-04$"):
        decide(strategy, panel_of(rows, "in"), tmp_path, **options)
    actions = pd.DataFrame({"date": ["2018-09-04"], "symbol": "INFY", "split": 2})
    (order,) = listed(decide(strategy, panel_of(rows, "in", actions=actions), tmp_path, **options))
    assert order[0] != "INFY"


def halved(bars_ago):
    """A and B creep up, and A halves so many bars before the last."""
    closes = 100 + 0.1 * np.arange(300.0)
    return panel_of(bars(A=np.where(np.arange(300) >= 299 - bars_ago, closes / 2, closes), B=closes + 1))


@pytest.mark.parametrize(
    ("signal", "rule", "window"),
    [
        ("-ts_mean(returns, 5)", qg.TopK(2), 5),
        ("ts_std(returns, 252)", qg.TopK(2), 252),
        (lambda panel: -panel["returns"].rolling(40).mean(), qg.TopK(2), 40),
        ("close", qg.TopK(2, inverse_vol=True, window=60), 60),
    ],
)
def test_just_the_bars_that_are_read_are_checked(signal, rule, window, tmp_path):
    strategy = qg.Strategy(signal, rule)
    with pytest.raises(LimitError, match="A -50.0%|A -49.9%"):
        decide(strategy, halved(window - 1), tmp_path)
    assert len(decide(strategy, halved(window), tmp_path).orders) == 2


def test_a_bad_price_of_a_name_that_is_neither_held_nor_wanted_stops_nothing(tmp_path):
    assert listed(decide(fixed(B=1), halved(0), tmp_path)) == [("B", "buy", 76)]


def test_a_vouch_is_for_one_symbol_and_bar_and_is_remembered(tmp_path):
    table = bars(A=[10, 10.1, 10, 5, 5.1, 2.5], B=[20, 20.1, 20.2, 20.1, 20, 20.3])
    line = signal_line(
        tmp_path, table, source="import quantgen as qg\nstrategy = qg.Strategy('-ts_mean(returns, 3)', qg.TopK(1))"
    )
    on = [*line, "--asof", "2024-07-01"]
    assert answer(*on)["message"].endswith("--vouch A@2024-07-01")
    assert answer(*on, "--vouch", "B@2024-07-01,A@2024-06-28")["exit_code"] == 4
    assert answer(*on, "--vouch", "A@2024-07-01", "--dry-run")["exit_code"] == 0
    assert answer(*on)["exit_code"] == 4
    assert answer(*on, "--vouch", "A@2024-07-01")["orders"] == 1
    assert answer(*on)["status"] == "unchanged"
    (tmp_path / "held.csv").write_text("symbol,shares\nA,1990\n")
    later = [*line, "--holdings", tmp_path / "held.csv", "--cash", 0, "--asof"]
    assert answer(*later, "2024-07-02")["exit_code"] == 0
    assert answer(*later, "2024-07-03")["message"].endswith("--vouch A@2024-07-03")


@pytest.mark.parametrize(
    ("vouch", "message"),
    [("A", "a symbol and a bar"), ("a@2024-07-03", "Did you mean 'A'"), ("A@2025-01-02", "in advance"), (5, "as in")],
)
def test_a_vouch_that_names_nothing(vouch, message, tmp_path):
    with pytest.raises(qg.QuantgenError, match=message):
        decide(fixed(A=1), panel_of(), tmp_path, vouch=vouch)


def test_a_doubtful_name_leaves_the_other_exits_and_the_rebalance_follows(tmp_path):
    closes = {"A": [10, 10.1, 0.1, 10], "B": [20, 20.1, 19.8, 19], "C": [30, 30.1, 30, 30.2], "D": [40, 40.1, 44, 45]}
    table = bars("2024-07-02", **closes)
    strategy, held = qg.Strategy("-returns", qg.TopK(2), rebalance="weekly", costs=FREE), {"C": 100, "D": 100}
    with pytest.warns(qg.QuantgenWarning, match="Only exits.*--vouch A@2024-07-01"):
        day = decide(strategy, panel_of(table), tmp_path, 0, holdings=held, asof="2024-07-01")
    # Only A's false fall pushes C out, so C stays.
    assert (listed(day), day.withheld["subject"].tolist()) == ([("D", "sell", 100)], ["A"])
    with pytest.raises(StaleDataError, match="incomplete"):
        qg.live.status(tmp_path, now="2024-07-01 20:00")
    mended = panel_of(table.replace(0.1, 10.2))
    assert listed(decide(strategy, mended, tmp_path, **filled(day, held))) == [("B", "buy", 195), ("C", "buy", 22)]


def test_only_exits_is_exit_code_6(tmp_path):
    (tmp_path / "held.csv").write_text("symbol,shares\nA,10\nUNKNOWN,5\n")
    result = answer(*signal_line(tmp_path), "--holdings", tmp_path / "held.csv", "--asof", "2024-07-03")
    assert (result["exit_code"], result["orders"], result["withheld"]) == (6, 1, 1)
    assert pd.read_csv(tmp_path / "out" / "2024-07-05" / "orders.csv").iloc[0, :3].tolist() == ["A", "sell", 10]


@pytest.mark.parametrize("bad", [0.5, 5000])
def test_a_false_stop_closes_nothing_and_a_true_one_does(bad, tmp_path):
    panel = panel_of(bars(A=[50, 51, bad], B=[100, 101, 90]))
    held = pd.DataFrame({"symbol": ["A", "B"], "shares": [10 if bad < 1 else -10, 10], "entry_date": "2024-07-01"})
    with pytest.warns(qg.QuantgenWarning, match="Only exits"):
        day = decide(fixed("yearly", stops=qg.Stops(loss=0.05), A=0), panel, tmp_path, 1000, holdings=held)
    assert (listed(day), day.stops["symbol"].tolist()) == ([("B", "sell", 10)], ["B"])


@pytest.mark.parametrize("symbols", [3, 12])
@pytest.mark.parametrize("bars_ago", [0, 3])
def test_a_session_that_repeats_the_one_before(symbols, bars_ago, tmp_path):
    closes = simulated(symbols=symbols, days=40)["close"].copy()
    closes.iloc[-1 - bars_ago] = closes.iloc[-2 - bars_ago]
    date = f"{closes.index[-1 - bars_ago]:%Y-%m-%d}"
    with pytest.raises(StaleDataError, match=f"{symbols} of {symbols} closes repeat.*--vouch {date}$"):
        decide(REVERSAL, panel_of(closes), tmp_path)
    assert len(decide(REVERSAL, panel_of(closes), tmp_path, vouch=date).orders) == 3


def test_one_names_bar_that_repeats_the_one_before(tmp_path):
    rows = rows_of(simulated(symbols=4, days=30))
    rows.loc[rows.index[-1], FIELDS] = rows.loc[rows.index[-5], FIELDS]
    with pytest.raises(StaleDataError, match="repeats the bar before"):
        decide(fixed(**{rows["symbol"].iloc[-1]: 1}), panel_of(rows), tmp_path)


@pytest.mark.parametrize("as_empty_rows", [False, True])
def test_missing_sessions_count_while_they_are_read(as_empty_rows, tmp_path):
    closes = simulated(days=60)["close"].copy()
    dates = closes.index
    closes.iloc[40:43] = np.nan
    panel = panel_of(closes if as_empty_rows else closes.dropna())
    with pytest.raises(StaleDataError, match=f"no bars for {', '.join(dates[40:43].strftime('%Y-%m-%d'))}"):
        decide(REVERSAL, panel, tmp_path, asof=dates[45])
    assert len(decide(REVERSAL, panel, tmp_path, dry_run=True).orders) == 3
    with pytest.raises(StaleDataError, match="no bars for"):
        decide(qg.Strategy("ts_mean(returns, 30, min_periods=20)"), panel, tmp_path)


def test_a_missing_row_does_not_sell_the_name(tmp_path):
    table = bars()
    panel = panel_of(table[(table["symbol"] != "E") | (table["date"] != "2024-07-01")])
    strategy = qg.Strategy("ts_mean(close, 5)", qg.TopK(1), costs=FREE)
    with pytest.raises(StaleDataError, match="On 2024-07-01, E has no price"):
        decide(strategy, panel, tmp_path, 0, holdings={"E": 100})
    assert listed(decide(strategy, panel, tmp_path, 0, holdings={"E": 100}, vouch="E@2024-07-01")) == []


def holed(*bars_ago):
    """A and B creep up, and B lacks these bars."""
    closes = pd.DataFrame({"A": np.arange(100.0, 160), "B": np.arange(90.0, 150)}, simulated(days=60).dates)
    closes.iloc[[-1 - each for each in bars_ago], 1] = np.nan
    return panel_of(closes), [f"{closes.index[-1 - each]:%Y-%m-%d}" for each in bars_ago]


@pytest.mark.parametrize("signal", ["ts_mean(close, 5)", lambda panel: panel["close"].rolling(5).mean()])
def test_a_hole_counts_while_the_score_reads_over_it(signal, tmp_path):
    strategy, options = qg.Strategy(signal, qg.TopK(2), costs=FREE), {"holdings": {"B": 100}, "dry_run": True}
    panel, (date,) = holed(4)
    with pytest.raises(StaleDataError, match=f"B has no price.*--vouch B@{date}$"):
        decide(strategy, panel, tmp_path, 0, **options)
    assert listed(decide(strategy, holed(5)[0], tmp_path, 0, **options)) == [("B", "sell", 50), ("A", "buy", 46)]


def test_each_gap_of_a_name_that_is_sold_needs_its_vouch(tmp_path):
    panel, dates = holed(2, 5, 6, 30)
    with pytest.raises(StaleDataError, match=f"--vouch B@{dates[0]},B@{dates[1]}$"):
        decide(qg.Strategy("ts_mean(close, 10)", qg.TopK(1)), panel, tmp_path, 0, holdings={"B": 100})


def test_a_hole_counts_in_a_name_that_is_not_held_only_if_the_formula_names_it(tmp_path):
    panel, (date,) = holed(2)
    assert len(decide(qg.Strategy("ts_mean(close, 5)", qg.TopK(1)), panel, tmp_path, dry_run=True).orders) == 1
    with pytest.raises(StaleDataError, match=f"--vouch B@{date}$"):
        decide(qg.Strategy("close / symbol('B', ts_mean(close, 5))", qg.TopK(1)), panel, tmp_path)


def test_leverage_has_to_be_asked_for(tmp_path):
    panel = simulated(symbols=19, days=20)
    levered = qg.Strategy("rank(returns)", qg.AsWeights(), costs=FREE)
    with pytest.raises(LimitError, match="10 times equity.*--max-gross 10"):
        decide(levered, panel, tmp_path, 1e6)

    def bought(strategy, **options):
        with quietly():
            orders = decide(strategy, panel, tmp_path, 1e6, dry_run=True, **options).orders
        return orders["quantity"] @ orders["price"]

    assert bought(levered, limits=Limits(max_gross=10)) == pytest.approx(1e7, rel=1e-3)
    twice = qg.Strategy("close", qg.TopK(2, gross=2), costs=FREE)
    assert bought(twice) == pytest.approx(2e6, rel=1e-3)
    for strategy, limits in ((twice, Limits(max_gross=1.5)), (qg.Blend([(levered, 0.5), (twice, 0.5)]), Limits())):
        with pytest.raises(LimitError, match="times equity"):
            bought(strategy, limits=limits)
