import numpy as np
import pandas as pd
import pytest

from quantgen.data import Panel, append, load
from quantgen.data.instruments import (
    applied_actions,
    derivatives,
    exchange_rates,
    has_instruments,
    mixes_markets,
    traded_prices,
)
from quantgen.errors import DataError
from tests.data.samples import DAYS, append_faulty, assert_values, bars, closes, issues_of, load_faulty, write

PRICES = closes(ES=[5000, 5010], KO=[60, 61])


def test_plain_stocks_have_plain_terms():
    panel = load(PRICES)
    assert panel.instruments[["kind", "multiplier"]].to_numpy().tolist() == [["stock", 1]] * 2
    assert panel.instruments.drop(columns=["kind", "multiplier"]).isna().all(axis=None)
    assert not (has_instruments(panel) or mixes_markets(panel) or derivatives(panel).any())
    assert exchange_rates(panel) is None
    assert traded_prices(panel, "close") is panel.array("close")
    assert panel.rolls.empty and panel.funding.empty and panel.fx.empty and applied_actions(panel).empty


@pytest.mark.parametrize(
    "table",
    [
        "symbol,kind,multiplier,margin,fee,spread\nES,future,50,0.05,2.05,0.25\nNQ,future,20,0.05,2,0.5\n",
        "Instrument;Type;Point size;Initial margin;Commission;SpreadCost\nES;FUT;50;5%;2,05;0,125\nKO;Stock;;;;\n",
        "Ticker,Point value,Margin (%),commission_per_contract,Bid-ask spread\nES,50,5,$2.05,0.25\n",
        {"ES": {"multiplier": 50, "margin": 0.05, "fee": 2.05, "spread": 0.25}, "KO": {}},
        {"multiplier": {"ES": 50}, "margin": {"ES": 0.05}, "fee": {"ES": 2.05}, "spread": {"ES": 0.25}},
        pd.DataFrame({"point_size": 50, "margin": 0.05, "fee": 2.05, "spread": 0.25}, ["ES"]),
    ],
)
def test_the_table_as_people_write_it(tmp_path, table):
    table = write(tmp_path, table) if isinstance(table, str) else table
    for panel in (load(PRICES, instruments=table), Panel({"close": PRICES}, instruments=table)):
        terms = panel.instruments.loc["ES"].dropna().to_dict()
        assert terms == {"kind": "future", "multiplier": 50, "margin": 0.05, "fee": 2.05, "spread": 0.25, "lot": 1}
        assert derivatives(panel).tolist() == [True, False]
        assert has_instruments(panel) and mixes_markets(panel) and not has_instruments(panel.select("KO"))


def test_what_an_unstated_kind_or_multiplier_is():
    panel = load_faulty(PRICES, instruments={"ES": {"kind": "future"}, "KO": {"margin": 0.5, "asset_class": "Equity"}})
    assert panel.instruments[["kind", "multiplier"]].to_numpy().tolist() == [["future", 1], ["stock", 1]]
    assert issues_of(panel, "no multiplier")["symbol"].tolist() == ["ES"]
    assert has_instruments(panel.select("KO"))
    assert panel.sectors["KO"] == "Equity"
    assert len(issues_of(load_faulty(PRICES, instruments={"es": 50}), "instruments match no symbol")) == 1


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"kind": "option"}, "option are not among"),
        ({"kind": "stock", "multiplier": 50}, "ES is a stock, and yet has a multiplier"),
        ({"multiplier": 0}, "'0' cannot be the multiplier of ES"),
        ({"multiplier": "fifty"}, "'fifty' cannot be the multiplier of ES"),
        ({"margin": 12_000}, "a share of the contract's value"),
        ({"margin": 0.05, "maintenance": 0.1}, "maintenance margin of ES is above"),
        ({"fee": -1}, "fee of ES"),
    ],
)
def test_impossible_terms_are_refused(terms, message):
    with pytest.raises(DataError, match=message):
        load(PRICES, instruments={"ES": terms})


def test_two_rows_of_a_symbol_must_agree():
    with pytest.raises(DataError, match="ES more than one multiplier: 50.0, 5.0"):
        load(PRICES, instruments=pd.DataFrame({"symbol": "ES", "multiplier": [50, 5]}))


@pytest.mark.parametrize("columns", [{}, {"contract": "ZCK24"}])
@pytest.mark.parametrize("in_prices", [False, True])
def test_a_future_keeps_its_cents(columns, in_prices):
    prices = bars(symbol="ZC", close=[412.25, 7.0, 429.1]).assign(**columns, **{"currency": "USX"} if in_prices else {})
    panel = load(
        prices, instruments={"ZC": {"multiplier": 5000, "spread": 0.25} | ({} if in_prices else {"currency": "USX"})}
    )
    for each in (panel, load(panel)):
        assert each["raw_close"]["ZC"].tolist() == [412.25, 7, 429.1]
        assert each.instruments.loc["ZC", ["multiplier", "currency", "spread"]].tolist() == [50, "USD", 0.25]


def test_a_multiplier_that_may_be_in_cents_or_dollars_is_refused():
    prices = bars(symbol="ZC", close=[412, 413]).assign(currency="USX")
    with pytest.raises(DataError, match="ZC are in USX, and the instruments say USD"):
        load(prices, instruments={"ZC": {"multiplier": 5000, "currency": "USD"}})


def test_a_stock_in_pence_is_divided_once(tmp_path):
    terms, prices = {"A": {"currency": "GBp", "spread": 2}}, closes(A=[10_000, 9_800, 9_900])
    actions = [{"date": DAYS[1], "symbol": "A", "dividend": 200}]
    panel = load(prices, instruments=terms, actions=actions)
    append(tmp_path / "first", prices[:2], instruments=terms)
    append(tmp_path / "first", prices[2:], actions=actions)
    append(tmp_path / "later", prices[:2], actions=actions)
    append(tmp_path / "later", prices[2:], instruments=terms)
    for each in (panel, load(panel, instruments=terms), load(tmp_path / "first"), load(tmp_path / "later")):
        assert_values(each["raw_close"], [100, 98, 99])
        assert_values(applied_actions(each), [1, 0, 1, 2])
        assert (each.currency, each.instruments.loc["A", "spread"]) == ("GBP", 0.02)
    with pytest.raises(DataError, match="A is in GBX"):
        Panel({"close": prices}, instruments=terms)


@pytest.mark.parametrize(
    ("symbols", "mixed"),
    [("KO SAP.DE", True), ("SAP.DE MC.PA", True), ("KO BRK.B ^GSPC", False), ("SAP.DE BMW.DE", False)],
)
def test_symbols_that_name_several_exchanges(symbols, mixed):
    assert mixes_markets(load(closes(**dict.fromkeys(symbols.split(), (1, 1.1))), market="none")) == mixed


RAW = [100, 99, 49, 50, 201]
ACTIONS = pd.DataFrame({"date": DAYS[[1, 2, 4]], "symbol": "A", "split": [1, 2, 0.25], "dividend": [1, 0.5, 0]})
APPLIED = [[1, 0, 1, 1], [2, 0, 2, 0.5], [4, 0, 0.25, 0]]


def with_columns(adjusted):
    return bars(close=RAW, adj_close=adjusted).merge(ACTIONS, how="left").fillna({"split": 1, "dividend": 0})


def test_applied_actions_from_records_and_from_a_vendors_columns(tmp_path):
    recorded = load(bars(close=RAW), actions=ACTIONS)
    adjusted = (recorded["close"]["A"] * 0.37).round(4).tolist()
    append_faulty(tmp_path, recorded)
    vendors = load(with_columns(adjusted)), load_faulty(bars(close=RAW, adj_close=adjusted), actions=ACTIONS)
    for panel in (recorded, load(recorded), load(tmp_path), *vendors):
        assert applied_actions(panel).to_numpy().tolist() == APPLIED
        assert applied_actions(panel.cut(slice(1, 4))).to_numpy().tolist() == [[1, 0, 2, 0.5]]


def test_actions_that_the_prices_do_not_hold_are_not_applied():
    assert applied_actions(load_faulty(with_columns(RAW))).empty
    only_splits = load(with_columns(np.multiply(RAW, [1, 1, 2, 2, 0.5])))
    assert applied_actions(only_splits).to_numpy().tolist() == [[2, 0, 2, 0], [4, 0, 0.25, 0]]
    already = load_faulty(bars(close=[50, 49.5, 49, 50]), actions=ACTIONS[:2].assign(dividend=[0.5, 0]))
    assert applied_actions(already).to_numpy().tolist() == [[1, 0, 1, 0.5]]


def test_actions_in_a_gap_join_on_the_next_price():
    panel = load_faulty(closes(A=[100, np.nan, 49], B=[1, 1.1, 1.2]), actions=ACTIONS)
    assert applied_actions(panel).to_numpy().tolist() == [[2, 0, 2, 1]]


def test_every_action_of_the_real_etfs_is_applied(real_data):
    rows = pd.read_parquet(real_data / "us-etfs" / "bars.parquet")
    found = applied_actions(load_faulty(rows))
    stated = rows.query("dividend > 0 or split != 1").sort_values(["date", "symbol"])
    assert found[["split", "dividend"]].to_numpy().tolist() == stated[["split", "dividend"]].to_numpy().tolist()
