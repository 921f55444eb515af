import numpy as np
import pandas as pd
import pytest

from quantgen.data import Panel, append, load
from quantgen.data.instruments import exchange_rates, has_instruments, mixes_markets
from quantgen.errors import DataError, InputError
from tests.data.samples import DAYS, assert_same_panel, assert_values, closes, issues_of, load_faulty, write

PRICES = closes(KO=[60, 61, 62], SONY=[2000, 2010, 2020])
TERMS = {"KO": {"currency": "USD"}, "SONY": {"currency": "JPY"}}
YEN = pd.Series([0.008, 0.01], DAYS[[0, 2]])


def long(header, rates, **labels):
    return pd.DataFrame({"date": YEN.index, **(labels or {"currency": "JPY"}), header: rates.to_numpy()})


@pytest.mark.parametrize(
    "fx",
    [
        YEN.to_frame("JPY"),
        YEN.rename("jpy"),
        {"JPY": YEN},
        {"USDJPY=X": 1 / YEN},
        *((1 / YEN).to_frame(name) for name in ("USDJPY", "USD/JPY", "JPY per USD", "usd_to_jpy")),
        YEN.to_frame("JPYUSD"),
        YEN.to_frame("JPY").assign(USD=1.0),
        *(long(name, YEN) for name in ("usd_per_unit", "rate", "in USD")),
        *(long(name, 1 / YEN) for name in ("units_per_usd", "ccy per USD")),
        long("close", 1 / YEN, pair="USDJPY"),
        long("rate", 1 / YEN, base="USD", currency="JPY"),
        long("rate", YEN, **{"from": "JPY", "to": "USD"}),
        "Datum;JPY\n06.03.2024;0,01\n04.03.2024;0,008\n",
    ],
)
def test_rates_in_any_layout_and_either_way_round(tmp_path, fx):
    fx = write(tmp_path, fx) if isinstance(fx, str) else fx
    currency = "USD" if isinstance(fx, dict | pd.DataFrame) and "usd_per_unit" not in fx else None
    options = {"instruments": TERMS, "fx": fx, "currency": currency}
    for panel in (load(PRICES, **options), Panel({"close": PRICES}, **options)):
        assert panel.currency == "USD"
        assert_values(exchange_rates(panel), [[1, 0.008], [1, 0.008], [1, 0.01]])
        assert has_instruments(panel) and mixes_markets(panel)


def test_cuts_stores_and_another_account(tmp_path):
    fx = YEN.to_frame("JPY").assign(EUR=1.25)
    panel = load(PRICES, instruments=TERMS, fx=fx, currency="usd")
    assert_values(exchange_rates(panel.since(DAYS[1]).select("SONY")), [0.008, 0.01])
    assert_values(panel.resample("1w").fx, [1.25, 0.01])
    assert exchange_rates(panel.select("KO")) is None
    append(tmp_path, PRICES[:2], instruments=TERMS, fx=fx[:1], currency="USD")
    append(tmp_path, PRICES[2:], fx=fx[1:])
    for source in (panel, tmp_path):
        assert_same_panel(load(source), panel)
        assert_values(exchange_rates(load(source, currency="EUR"))[-1], [0.8, 0.008])
        with pytest.raises(DataError, match="no rates between JPY, USD and CHF"):
            load(source, currency="CHF")
    with pytest.raises(DataError, match="account is in USD"):
        append(tmp_path, fx=fx, currency="EUR")


def test_bars_before_the_first_rate_and_long_after_the_last_are_issues():
    early = load_faulty(PRICES, instruments=TERMS, fx={"JPY": YEN[1:]})
    assert_values(exchange_rates(early)[:, 1], [np.nan, np.nan, 0.01])
    assert issues_of(early, "no exchange rate")["symbol"].tolist() == ["SONY"]
    late = load_faulty(PRICES.set_axis(DAYS[-3:]), instruments=TERMS, fx={"JPY": YEN})
    assert issues_of(late, "rates end early")["date"].tolist() == [DAYS[2]]
    assert_values(load(PRICES, instruments=TERMS, fx={"JPY": 0.01}).fx, [0.01] * 3)


def test_an_intraday_bar_takes_only_a_rate_that_it_knows():
    times = pd.date_range("2024-03-05 23:00", periods=3, freq="h", tz="UTC")
    prices = PRICES.set_axis(times)
    daily = load(prices, instruments=TERMS, fx={"JPY": pd.Series([0.007, 0.008, 0.009], DAYS[:3])})
    assert_values(daily.fx, [0.007, 0.008, 0.008])
    ticks = pd.Series([0.007, 0.008, 0.009], times[0] + pd.to_timedelta([0, 61, 181], "min")).tz_convert("Asia/Tokyo")
    for panel in (
        load(prices, instruments=TERMS, fx={"JPY": ticks}),
        load(load(prices, instruments=TERMS, fx={"JPY": ticks})),
    ):
        assert_values(panel.fx, [0.007, 0.008, 0.008])


def test_symbols_name_their_currency_where_there_are_rates():
    prices = PRICES.rename(columns={"SONY": "6758.T"})
    panel = load(prices, fx={"JPY": YEN})
    assert (panel.instruments["currency"].tolist(), panel.market) == (["USD", "JPY"], None)
    with pytest.raises(DataError, match="KO in USD, 6758.T in JPY"):
        load(prices, currency="USD")
    assert_values(exchange_rates(load(PRICES, market="us", fx={"USD": 0.9}, currency="EUR")), np.full((3, 2), 0.9))
    assert len(issues_of(load_faulty(PRICES, fx={"USD": 0.9}, currency="EUR"), "no currency")) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "KO in USD, SONY in JPY.*fx="),
        ({"fx": {"EUR": 1.1}, "currency": "USD"}, "no rates between JPY and USD"),
        ({"fx": {"USDJPY": 1 / YEN}}, "which currency is the account's: JPY, USD"),
        ({"fx": {"JPY": 1 / YEN}}, "1 JPY is 125 USD, which is the wrong way round"),
        ({"fx": {"JPY": YEN}, "currency": "JPY"}, "0.008 for JPY, the account's own"),
        ({"fx": {"JPY": -YEN}}, "rate of JPY on 2024-03-04 is -0.008"),
        ({"fx": [YEN.rename("JPY"), 2 * YEN.rename("JPY")]}, "JPY has different exchange rates at 2024-03-04"),
        ({"fx": {"GBp": 0.0127}}, "rates of GBP, not of GBp"),
        ({"fx": {"DEXJPUS": YEN}}, "'DEXJPUS' is neither a currency"),
        ({"instruments": {"KO": {"currency": "USD"}}, "currency": "EUR"}, "KO is in USD, and the account in EUR"),
    ],
)
def test_rates_that_do_not_settle_it_are_refused(options, message):
    with pytest.raises(DataError, match=message):
        load(PRICES, **{"instruments": TERMS} | options)


def test_an_account_is_in_a_major_currency():
    with pytest.raises(InputError, match="'GBp' is not the code of a major currency"):
        load(PRICES, currency="GBp")


def test_a_ticker_called_fx_is_no_table_of_rates(tmp_path):
    for name in ("FX", "KO"):
        write(tmp_path, "date,close\n2024-03-04,10\n2024-03-05,11\n", f"{name}.csv")
    assert list(load(tmp_path).symbols) == ["FX", "KO"]
