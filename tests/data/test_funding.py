import numpy as np
import pandas as pd
import pytest

from quantgen.data import append, load
from quantgen.data.instruments import funding_bars
from quantgen.errors import DataError
from tests.data.samples import assert_same_panel, assert_values, issues_of, load_faulty, write

HOURS = pd.date_range("2024-03-04 16:00", periods=4, freq="4h", tz="UTC", unit="us")
PRICES = pd.DataFrame({"BTC": [100.0, 101, 102, 103], "SOL": [10.0, 50, 11, 12]}, HOURS)
TIMES = HOURS[[0, 0, 2, 2, 2, 3]] + pd.to_timedelta([-1e7, 3, -2, 0, 3_600_000, 14_400_000], "ms")
PAYMENTS = pd.DataFrame({"time": TIMES, "symbol": ["BTC", "BTC", "SOL", "BTC", "BTC", "BTC"], "rate": 0.0})
PAYMENTS["rate"] = [0.009, 0.001, -0.002, 0.003, 0.004, 0.009]
FIELD = [[0.001, 0], [0, 0], [0.007, -0.002], [0, 0]]


@pytest.mark.parametrize(
    "funding",
    [
        PAYMENTS,
        PAYMENTS.assign(time=TIMES.tz_convert("Asia/Tokyo"))[::-1],
        PAYMENTS.assign(time=TIMES.tz_localize(None)),
        PAYMENTS.assign(time=TIMES.as_unit("ms").asi8).set_axis(["fundingTime", "symbol", "fundingRate"], axis=1),
        PAYMENTS.assign(rate=PAYMENTS["rate"] * 100).rename(columns={"rate": "Funding rate (%)"}),
        PAYMENTS.assign(rate=[f"{rate:.4%}" for rate in PAYMENTS["rate"]], mark_price=1.0),
        PAYMENTS.pivot(index="time", columns="symbol", values="rate"),
        {symbol: rows.set_index("time")["rate"] for symbol, rows in PAYMENTS.groupby("symbol")},
        pd.concat([PAYMENTS, PAYMENTS.assign(time=TIMES + pd.Timedelta(1, "ms"))]),
    ],
)
def test_a_payment_falls_in_the_bar_that_starts_with_it(funding):
    panel = load(PRICES, funding=funding)
    assert_values(panel["funding"], FIELD)
    assert panel.funding["time"].tolist() == list(TIMES[1:5])
    assert funding_bars(panel).tolist() == [0, 2, 2, 2]
    assert panel.instruments[["kind", "lot"]].to_numpy().tolist() == [["perpetual", 0]] * 2
    assert panel.issues.empty


def test_a_bar_stamped_with_its_end_does_not_know_the_payment_at_that_end():
    assert_values(load(PRICES, funding=PAYMENTS, stamped="end")["funding"]["BTC"], [0.009, 0.001, 0, 0.007])


def test_cuts_and_coarser_bars_keep_their_own_payments():
    panel = load(PRICES, funding=PAYMENTS)
    assert panel.until(HOURS[1]).funding["rate"].tolist() == [0.001]
    late = panel.since(HOURS[1]).select("BTC")
    assert (late.funding["rate"].tolist(), funding_bars(late).tolist()) == ([0.003, 0.004], [1, 1])
    days = panel.resample("1d")
    assert_values(days["funding"], FIELD[::2])
    assert (funding_bars(days).tolist(), len(late.resample("1d").funding)) == ([0, 1, 1, 1], 2)
    for each in (panel, days, panel.until(HOURS[1]).select("BTC")):
        assert_same_panel(load(each), each)


def test_a_store_keeps_a_payment_until_its_bar_comes(tmp_path):
    append(tmp_path, PRICES[:2], funding=PAYMENTS[:4])
    append(tmp_path, PRICES[2:], funding=PAYMENTS[4:])
    assert_same_panel(load(tmp_path), load(PRICES, funding=PAYMENTS))
    append(tmp_path, funding=PAYMENTS.assign(time=TIMES.round("s")))
    assert_values(load(tmp_path)["funding"], FIELD)


def test_binances_monthly_file(tmp_path):
    text = "calc_time,funding_interval_hours,last_funding_rate\n1709568000003,8,0.0001\n1709596800000,8,-0.0002\n"
    panel = load(PRICES[["BTC"]], funding=write(tmp_path, text, "BTC-fundingRate-2024-03.csv"))
    assert_values(panel["funding"], [0.0001, 0, -0.0002, 0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"funding": PAYMENTS.assign(symbol=PAYMENTS["symbol"] + "USDT")}, "funding is for BTCUSDT, SOLUSDT"),
        ({"funding": pd.concat([PAYMENTS, PAYMENTS.assign(rate=0.0)])}, "BTC has different funding rates"),
        ({"funding": PAYMENTS.assign(rate=0.5)}, "funding rate of BTC.*is 0.5"),
        ({"funding": PAYMENTS, "instruments": {"SOL": {"kind": "spot"}}}, "SOL is a stock, and yet has funding"),
    ],
)
def test_funding_that_cannot_be_right_is_refused(options, message):
    with pytest.raises(DataError, match=message):
        load(PRICES, **options)


def test_a_perpetual_without_funding_is_reported():
    panel = load_faulty(PRICES, instruments={"SOL": {"kind": "perp"}})
    assert issues_of(panel, "no funding")["symbol"].tolist() == ["SOL"]
    blank = load_faulty(PRICES, funding=PAYMENTS.assign(rate=PAYMENTS["rate"].replace(0.003, np.nan)))
    assert issues_of(blank, "missing rate")["row"].tolist() == [4]


def test_real_funding_equals_a_sum_by_the_hour(real_data):
    payments = pd.read_parquet(real_data / "crypto-perps" / "funding.parquet")
    panel = load_faulty(real_data / "crypto-perps" / "bars.parquet", funding=payments)
    sums = payments.groupby([payments["time"].dt.floor("h"), "symbol"])["funding_rate"].sum().unstack()
    np.testing.assert_array_equal(panel["funding"], sums.reindex_like(panel["funding"]).fillna(0))
    assert len(panel.funding) == len(payments)
