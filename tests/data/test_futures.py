import pickle

import numpy as np
import pandas as pd
import pytest

from quantgen.data import Panel, append, load, revisions
from quantgen.data.ingest.contracts import delivery_years
from quantgen.data.instruments import held_contracts, priced, traded_prices
from quantgen.data.panel import records_of
from quantgen.errors import DataError, InputError
from tests.data.samples import (
    DAYS,
    append_faulty,
    assert_same_panel,
    assert_values,
    bars,
    closes,
    issues_of,
    load_faulty,
    write,
)

TERMS = {"CL": {"multiplier": 1000}}
CLOSE = [100, 102, 110, 121, 66, 72]
HELD = ["CLJ24", "CLJ24", "CLK24", "CLK24", "CLM24", "CLM24"]
CONTINUOUS = [100, 102, 110 * 102 / 105, 121 * 102 / 105, 66 * 102 / 105 * 121 / 60, 72 * 102 / 105 * 121 / 60]
PRICES = bars(symbol="CL", close=CLOSE).assign(contract=HELD)


def rolls_of(*rows):
    columns = ["time", "from_contract", "to_contract", "from_price", "to_price"]
    return pd.DataFrame(list(rows), columns=columns).assign(symbol="CL")


ROLLS = rolls_of((DAYS[1], "CLJ24", "CLK24", 102, 105), (DAYS[3], "CLK24", "CLM24", 121, 60))


def crude(prices=PRICES, rolls=ROLLS, **options):
    return load(prices, rolls=rolls, instruments=TERMS, **options)


def labels(panel, column=0):
    return held_contracts(panel, np.arange(len(panel.dates)), column).tolist()


def chain(days=DAYS[:6], **more):
    """Three contracts a day. Volume moves on at the second close and flickers back; open interest, at the fourth."""
    table = {
        "CLZ24": ([100, 102, 104, 106, 108, 110], [9, 4, 9, 1, 1, 1], [9, 9, 9, 2, 1, 1], DAYS[6]),
        "CLF25": ([103, 105, 110, 121, 122, 123], [2, 5, 3, 9, 9, 9], [3, 3, 3, 8, 9, 9], DAYS[17]),
        "CLG25": ([106, 108, 112, 124, 125, 126], [1, 1, 1, 1, 1, 1], [1, 1, 1, 1, 1, 1], "2024-04-30"),
    }
    names = ["close", "volume", "open_interest", "expiry"]
    parts = [
        pd.DataFrame(dict(zip(names, row, strict=True)), days).assign(contract=name) for name, row in table.items()
    ]
    rows = pd.concat(parts).rename_axis("date").reset_index()
    return rows.assign(symbol="CL", expiry=pd.to_datetime(rows["expiry"]), **more)


@pytest.mark.parametrize(
    ("prices", "rolls"),
    [
        (PRICES, ROLLS),
        (PRICES[::-1], ROLLS[::-1]),
        (PRICES.assign(adj_price=np.arange(6.0) - 3), ROLLS),
        (PRICES, ROLLS.drop(columns=["from_contract", "to_contract"])),
        (PRICES, ROLLS.assign(time=DAYS[[2, 4]] + pd.Timedelta(hours=9))),
        (PRICES.drop(columns="contract"), ROLLS),
        (PRICES.drop(columns="contract").assign(adj_close=np.arange(6.0) - 3), ROLLS),
        (closes(CL=CLOSE), ROLLS.rename(columns={"time": "Roll date", "to_price": "New price"})),
        (PRICES.assign(forward=[1, 105, 1, 60, 1, 1], forward_contract=[*HELD[2:], "CLN24", "CLN24"]), None),
    ],
)
def test_every_way_to_say_what_is_held(prices, rolls):
    panel = crude(prices, rolls)
    assert_values(panel["close"], CONTINUOUS)
    assert panel["raw_close"]["CL"].tolist() == CLOSE
    assert_values(panel["returns"][1:], [0.02, 110 / 105 - 1, 0.1, 0.1, 72 / 66 - 1])
    assert labels(panel) == HELD
    assert panel.rolls[["date", "to_price"]].to_numpy().tolist() == [[DAYS[2], 105], [DAYS[4], 60]]
    assert panel.issues.empty
    assert not panel.rescaled
    assert not {"adj_close", "contract", "forward_contract"} & set(panel.fields)
    assert_same_panel(load(panel), panel)
    assert_same_panel(crude(prices, panel.rolls), panel)


def test_files_beside_the_prices(tmp_path):
    write(tmp_path, "Datum;Kontrakt;Schluss\n13.03.2024;202403;18.100,5\n14.03.2024;202406;18.400,0\n", "DAX.csv")
    write(tmp_path, "Symbol;Point size;Currency\nDAX;25;EUR\n", "instruments.csv")
    write(
        tmp_path,
        "Symbol;Date;From;To;From price;To price\nDAX;13.03.2024;202403;202406;18.100,5;18.300,5\n",
        "rolls.csv",
    )
    panel = load(tmp_path)
    assert_values(panel["close"], [18100.5, 18400 * 18100.5 / 18300.5])
    assert (labels(panel), panel.currency) == (["202403", "202406"], "EUR")


def test_contracts_and_times_that_a_spreadsheet_took_for_numbers(tmp_path):
    prices = write(tmp_path, 'date,contract,close\n2024-03-13,202403.0,10\n2024-03-14,"202,406",12\n', "CL.csv")
    rolls = write(tmp_path, "symbol,time,from,to,from_price,to_price\nCL,45364,202403,202406.0,10,11\n", "r.csv")
    assert crude(prices, rolls).rolls.iloc[0].tolist()[2:5] == [pd.Timestamp("2024-03-13"), "202403", "202406"]


def test_contracts_as_a_field_of_numbers():
    fields = {"close": closes(CL=CLOSE), "contract": closes(CL=[4, 4, 5, 5, 6, 6])}
    panel = crude(fields, ROLLS.assign(from_contract=[4, 5], to_contract=[5, 6]))
    assert (labels(panel), "contract" in panel) == (list("445566"), False)
    with pytest.raises(DataError, match="CL changes from the contract 4 to 5"):
        crude(fields, None)


def test_a_cut_knows_no_later_roll():
    whole = crude()
    for count in range(1, 7):
        assert_same_panel(whole.cut(slice(count)), crude(PRICES[:count]).assign(raw_close=whole["raw_close"][:count]))
    early, late = whole.until(DAYS[3]), whole.since(DAYS[3])
    assert (early.rolls["to_contract"].tolist(), late.rolls["to_contract"].tolist()) == (["CLK24"], ["CLM24"])
    assert labels(late) == labels(load(late)) == labels(pickle.loads(pickle.dumps(late))) == HELD[3:]  # noqa: S301
    assert_values(load(late)["close"], [121, 66 * 121 / 60, 72 * 121 / 60])
    assert records_of(load(early)).rolls["date"].isna().tolist() == [False, True]


def test_only_a_roll_to_come_may_lack_its_prices():
    planned = ROLLS.assign(from_price=[102, None], to_price=[105, None])
    assert records_of(crude(PRICES[:4], planned)).rolls["date"].isna().tolist() == [False, True]
    with pytest.raises(DataError, match="CL from CLK24 to CLM24 on 2024-03-07 lacks a price"):
        crude(PRICES, planned)


@pytest.mark.parametrize("columns", [["contract"], []])
def test_two_rolls_between_two_bars(columns):
    rolls = rolls_of((DAYS[0], "F25", "G25", 50, 25), (DAYS[0], "Z24", "F25", 100, 50))
    panel = crude(bars(symbol="CL", close=[100, 30]).assign(contract=["Z24", "G25"]).drop(columns=columns), rolls)
    assert_values(panel["close"], [100, 120])
    assert (panel.rolls["to_contract"].tolist(), labels(panel)) == (["F25", "G25"], ["Z24", "G25"])


def test_a_roll_within_a_daily_bar_is_reported_where_no_contract_says():
    rolls = ROLLS.assign(time=DAYS[[2, 3]] + pd.to_timedelta([9, 23], "h"))
    panel = load_faulty(PRICES.drop(columns="contract"), rolls=rolls, instruments=TERMS)
    assert_values(panel["close"], CONTINUOUS)
    assert issues_of(panel, "roll within a bar")["date"].tolist() == [DAYS[2]]


@pytest.mark.parametrize(
    ("prices", "rolls", "message"),
    [
        (PRICES, None, "CL changes from the contract CLJ24 to CLK24 on 2024-03-06"),
        (PRICES, ROLLS[:1], "CLK24 to CLM24 on 2024-03-08"),
        (PRICES, ROLLS.assign(symbol="CLL"), "CLL has a roll on 2024-03-05 to CLK24, and no prices"),
        (PRICES, ROLLS.assign(to_contract=["CLX99", "CLM24"]), "CL changes.*2024-03-06.*no roll from CLX99"),
        (PRICES, ROLLS.assign(time=DAYS[[0, 3]]), "on 2024-03-04 should have its last bar's time, 2024-03-05"),
        (PRICES[:2].assign(contract="CLX24"), ROLLS[:1], "from CLJ24 to CLK24 on 2024-03-05 does not fit.*CLX24"),
        (PRICES[:4].assign(contract="CLJ24"), ROLLS[:1], "from CLJ24 to CLK24 on 2024-03-05 does not fit"),
        (closes(CL=CLOSE), ROLLS.assign(from_contract=["CLJ24", "Q"]), "from Q to CLM24.*does not follow"),
        (PRICES, pd.concat([ROLLS, ROLLS.assign(to_price=1)]), "CL has different rolls at 2024-03-05"),
        (PRICES.assign(contract=[*HELD[:5], None]), ROLLS, "CL names no contract on 2024-03-11"),
        (pd.concat([PRICES, PRICES.assign(close=1)]), ROLLS, "conflicting bars of CLJ24 on 2024-03-04"),
        (closes(CL=CLOSE), "volume", "no column contract"),
        (chain().drop(columns=["volume", "open_interest"]), None, "several contracts on 2024-03-04"),
        (chain().replace("CLG25", "ESZ24"), None, "CLZ24, ESZ24 for one month"),
        (chain().drop(columns="expiry"), 5, "CLZ24 of CL has no column expiry"),
        (chain(), rolls_of((DAYS[1], "CLZ24", "CLX99", None, None)), "2024-03-05 needs the prices of CLX99"),
    ],
)
def test_what_would_be_traded_wrongly_is_refused(prices, rolls, message):
    with pytest.raises(DataError, match=message):
        crude(prices, rolls)


@pytest.mark.parametrize("rule", [-1, 2.5, True])
def test_a_rule_counts_whole_days(rule):
    with pytest.raises(InputError, match="days before expiry"):
        crude(chain(), rule)


def test_prices_at_zero_and_below_stay():
    close = [18.27, -37.63, 0, 10.01, 11.57, 23.14]
    prices = bars(symbol="CL", close=close).assign(contract=list("KKKKMM"))
    panel = load_faulty(prices, rolls=rolls_of((DAYS[3], "K", "M", 10.01, 11.57)), instruments=TERMS)
    assert traded_prices(panel, "close").ravel().tolist() == close
    assert priced(panel).all()
    assert_values(panel["returns"], [np.nan, -55.9 / 18.27, 1, np.nan, 0, 1])
    assert panel.issues["kind"].tolist() == ["zero price"]
    by_hand = Panel({"close": closes(CL=close[:4])}, instruments=TERMS)
    assert_values(by_hand["returns"], panel["returns"][:4].squeeze())


def test_a_roll_out_of_a_price_below_zero_starts_the_series_again():
    prices = bars(symbol="CL", close=[18, -37, 10, 15, 33], open=[18, 17, 21, 11, 31]).assign(contract=list("KKMMN"))
    panel = crude(prices, rolls_of((DAYS[1], "K", "M", -37, 20), (DAYS[3], "M", "N", 15, 30)))
    assert_values(panel["close"], [18, -37, 10, 15, 16.5])
    assert_values(panel["returns"][2:], [-0.5, 0.5, 0.1])
    assert traded_prices(panel, "open").ravel().tolist() == [18, 17, 21, 11, 31]


def test_the_range_is_as_traded_to_the_last_digit():
    low = (np.array(CLOSE) - np.random.default_rng(0).uniform(0, 9, 6)).round(2)
    panel = crude(PRICES.assign(low=low))
    assert traded_prices(panel, "low").ravel().tolist() == low.tolist()
    assert traded_prices(panel.since(DAYS[3]), "low").ravel().tolist() == low[3:].tolist()
    assert_values(panel["low"], low * CONTINUOUS / CLOSE)


def test_zeros_of_a_day_that_was_only_settled_are_no_prices():
    prices = bars(symbol="CL", open=[0, 0, 0], high=[0, 51, 1], low=[0, 49, -3], close=[50, 50, -2])
    assert_values(load_faulty(prices, instruments=TERMS)["open"], [np.nan, np.nan, 0])


def test_a_stock_beside_a_future_is_repaired_and_the_future_is_not():
    fields = {"close": [100, 100, 50, 50, -1], "open": [100, 100, 50, 50, 50], "volume": [9, 9, 18, 18, 18]}
    stock = bars(**fields)
    panel = load_faulty([stock, bars(symbol="CL", **fields)], instruments=TERMS, jumps="adjust")
    assert_values(panel["close"].T, [[100, 100, 100, 100, np.nan], fields["close"]])
    assert_same_panel(panel.select("A"), load_faulty(stock, jumps="adjust"))
    assert set(panel.issues["symbol"]) == {"A"}
    assert (labels(panel), labels(load(closes(A=[1, 1])))) == ([""] * 5, [""] * 2)


def test_a_bar_without_a_price_keeps_its_contract():
    panel = crude([PRICES.drop(index=[0, 2]), bars(close=[5, 6] * 3)])
    assert labels(panel, 1) == ["", "CLJ24", "CLJ24", "CLK24", "CLM24", "CLM24"]
    assert panel.select("A").rolls.empty


def test_carry_is_a_yearly_yield_that_is_positive_in_backwardation():
    prices = bars(symbol="CL", close=[100] * 4, carry=[98, 101, 100, np.nan])
    panel = crude(prices.assign(contract=202406, carry_contract=[202409, 202405, 202406, 202409]), None)
    assert_values(panel["carry"], [0.08, 0.12, np.nan, np.nan])
    assert_values(panel["carry_price"], [98, 101, 100, np.nan])
    assert_same_panel(load(panel), panel)
    assert_values(crude(chain().drop(columns="expiry"), None)["carry"][::5], [-0.36, -3 / 123 * 12])


@pytest.mark.parametrize(
    "label",
    ["202006", "20200600", "2020-06", "2020-06-19", "CLM20", "CLM2020", "M0", "Jun 20", "rb2006", "SR006", "CL-2020M"],
)
def test_spellings_of_a_delivery_month(label):
    assert delivery_years(pd.Series([label]), pd.Series(pd.to_datetime(["2019-12-02"]))) == [2020 + 5 / 12]


@pytest.mark.parametrize(
    ("rule", "last"),
    [
        ("volume", 1),
        ("open_interest", 3),
        (None, 3),
        (6, 2),
        (3, 5),
        (rolls_of((DAYS[0], "CLZ24", "CLF25", None, None)), 0),
    ],
)
def test_a_rule_rolls_at_a_close_and_a_store_agrees_every_day(tmp_path, rule, last):
    rows = chain()
    whole, (old, new, _) = crude(rows, rule), rows["close"].to_numpy().reshape(3, 6)
    assert whole["raw_close"]["CL"].tolist() == [*old[: last + 1], *new[last + 1 :]]
    (roll,) = records_of(whole).rolls.itertuples()
    assert (roll.time, roll.from_price, roll.to_price) == (DAYS[last], old[last], new[last])
    for bar, (day, today) in enumerate(rows.groupby("date")):
        options = {"rolls": rule, "instruments": TERMS} if bar == 0 else {}
        assert append(tmp_path, today, **options).added == 1
        stored = load(tmp_path)
        assert_same_panel(stored, whole.until(day))
        assert len(records_of(stored).rolls) == (bar >= last)
    assert append(tmp_path, rows).revision == 6


def test_a_contract_that_ends_while_it_is_held_is_left_at_its_last_close():
    rows = chain().query("contract != 'CLZ24' or date < @DAYS[2]").assign(open_interest=1, volume=1)
    rows.loc[rows["contract"] == "CLZ24", "expiry"] = DAYS[2]
    panel = load_faulty(rows, instruments=TERMS)
    assert_values(panel["raw_close"], [100, 102, np.nan, np.nan, 122, 123])
    assert panel.rolls[["from_price", "to_price"]].to_numpy().tolist() == [[102, 121]]
    assert len(issues_of(panel, "late roll")) == 1


def test_intraday_contracts_follow_the_volume_of_the_day_before():
    times = (DAYS[[0, 0, 1, 1, 2, 2]] + pd.to_timedelta([9, 10] * 3, "h")).tz_localize("America/Chicago")
    panel = crude(chain(times), "volume")
    assert labels(panel) == ["CLZ24"] * 5 + ["CLF25"]
    assert_same_panel(load(panel), panel)
    daily = panel.resample("1d")
    assert (daily.rolls["date"].tolist(), labels(load(daily))) == ([DAYS[2]], ["CLZ24", "CLZ24", "CLF25"])


def test_weeks_keep_the_rolls_of_their_own_days():
    weeks = crude().resample("1w")
    assert (weeks.rolls["date"].tolist(), labels(weeks)) == ([DAYS[4]] * 2, ["CLM24"] * 2)
    part = crude().until(DAYS[3]).resample("1w")
    assert (part.rolls["date"].tolist(), labels(part)) == ([DAYS[3]], ["CLK24"])


def test_databentos_continuous_symbol_as_a_future():
    prices = bars(symbol="ES.c.0", open=[99, 100, 104, 106], close=[100, 101, 106, 107]).assign(
        instrument_id=[7, 7, 9, 9]
    )
    panel = load(prices, instruments={"ES.c.0": {"kind": "future", "multiplier": 50}})
    assert_values(panel["close"], load(prices)["close"].squeeze())
    assert panel.rolls.iloc[0].tolist() == ["ES.c.0", DAYS[2], DAYS[1], "7", "9", 101, 104]
    assert panel.fields == ("open", "close", "raw_close", "returns")


def test_a_store_takes_a_planned_roll_and_then_the_real_one(tmp_path):
    planned = rolls_of((DAYS[2], "CLJ24", "CLK24", None, None))
    append(tmp_path, PRICES[:2], rolls=planned, instruments=TERMS)
    with pytest.raises(DataError, match="lacks a price"):
        append(tmp_path, PRICES[2:4])
    assert append(tmp_path, PRICES[1:], rolls=ROLLS).added == 4
    assert_same_panel(load(tmp_path), crude())
    append_faulty(tmp_path, PRICES[5:].assign(close=-1), instruments={"CL": 100})
    assert revisions(tmp_path)[["field", "old", "new"]].to_numpy().tolist() == [
        ["multiplier", 1000, 100],
        ["close", 72, -1],
    ]


def test_a_store_takes_a_futures_correction_for_no_rebasing(tmp_path):
    append(tmp_path, closes(CL=[10, 11, 12, 13]), instruments=TERMS)
    report = append_faulty(tmp_path, closes(CL=[20, 22, 24, -5]))
    assert (load(tmp_path)["close"]["CL"].tolist(), len(report.revised)) == ([20, 22, 24, -5], 4)


def test_a_panel_goes_into_a_store_and_files_follow(tmp_path):
    append(tmp_path, crude(PRICES[:3], ROLLS[:1]))
    append(tmp_path, PRICES[3:], rolls=ROLLS[1:])
    assert_same_panel(load(tmp_path), crude())


def test_real_futures_earn_the_change_in_the_back_adjusted_price(real_data):
    folder = real_data / "futures"
    tables = {name: folder / f"{name}.parquet" for name in ("rolls", "fx")}
    panel = load_faulty(folder / "prices.parquet", instruments=folder / "instruments.csv", **tables)
    assert (len(panel.symbols), len(panel.rolls), panel.currency) == (32, 4937, "USD")
    adjusted = pd.read_parquet(folder / "prices.parquet").pivot(index="date", columns="symbol", values="adj_price")
    gaps = panel.rolls.eval("gap = to_price - from_price").groupby(["date", "symbol"])["gap"].sum().unstack()
    offsets = panel["raw_close"] - gaps.reindex_like(adjusted).fillna(0).cumsum() - adjusted
    assert (offsets.max() - offsets.min() < 1e-8).all()  # the source has eight decimals
    years = (panel.dates[-1] - panel.dates[0]).days / 365.25
    assert (
        panel.periods_per_year == panel.until("1975").periods_per_year == pytest.approx(len(panel.dates) / years, abs=1)
    )
    assert issues_of(panel, "no exchange rate")["symbol"].tolist() == ["HANG"]
    assert panel["carry"]["VIX"].mean() < -0.2
