"""Brokers' exports: sides, lots, cash, and the rows that are none of those."""

import io

import pandas as pd
import pytest

import quantgen as qg
from quantgen.live.day_folder import Notes
from quantgen.live.statements import read_fills, read_holdings
from tests.live import exports
from tests.live.desk import answer, bars, decide, fixed, listed, panel_of, signal_line

DAY = pd.Timestamp("2024-03-07")
TWO = bars("2024-03-07", AAA=[11, 11], BBB=[20, 20])
SUMMARY_AND_LOTS = """\
Open Positions,Header,DataDiscriminator,Currency,Symbol,Open,Quantity,Cost Price
Open Positions,Data,Summary,USD,AAA,-,100,14
Open Positions,Data,Lot,USD,AAA,"2024-01-08, 10:00:00",60,10
Open Positions,Data,Lot,USD,AAA,"2024-02-05, 11:00:00",40,20
"""


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "export.csv").write_text(text, encoding="utf-8")
        return tmp_path / "export.csv"

    return write


def read(reader, source, panel=None, notes=None):
    panel = panel or panel_of(TWO)
    return reader(source, panel.market.timezone, Notes() if notes is None else notes, panel)


def shares(source, panel=None):
    return read(read_holdings, source, panel).table["shares"].to_dict()


def trades(source, panel=None, notes=None):
    return read(read_fills, source, panel, notes)[["symbol", "shares", "price", "fee"]].values.tolist()


@pytest.mark.parametrize(
    ("layout", "cash"),
    [
        ("SCHWAB_POSITIONS", 2500.75),
        ("FIDELITY_POSITIONS", 2500.75),
        ("ACTIVITY_STATEMENT", 2500.75),
        ("FLEX", 2500.75),
        ("FLEX_WITH_CODES", 2500.75),
        ("TRADING_212_PIE", None),
        ("KITE_HOLDINGS", None),
        ("CONSOLE_HOLDINGS", None),
    ],
)
def test_each_brokers_holdings(layout, cash, file):
    holdings = read(read_holdings, file(getattr(exports, layout)))
    assert (holdings.table["shares"].to_dict(), holdings.cash) == ({"AAA": 1500, "BBB": 20}, cash)


@pytest.mark.parametrize(
    "layout",
    [
        "SCHWAB_HISTORY",
        "FIDELITY_HISTORY",
        "ACTIVITY_STATEMENT",
        "FLEX",
        "FLEX_WITH_CODES",
        "TRADING_212_HISTORY",
        "ZERODHA_TRADEBOOK",
    ],
)
def test_each_brokers_fills(layout, file):
    fills, charged = read(read_fills, file(getattr(exports, layout))), layout != "ZERODHA_TRADEBOOK"
    assert fills.drop(columns=["sided", "contract"]).values.tolist() == [
        [DAY, "AAA", -100, 10.5, 0.25 * charged],
        [DAY, "BBB", 50, 20, 1 * charged],
    ]


def test_a_workbook_that_repeats_its_sheets(tmp_path):
    pytest.importorskip("openpyxl")
    rows = pd.read_csv(io.StringIO(exports.CONSOLE_HOLDINGS), names=range(9), skip_blank_lines=False)
    with pd.ExcelWriter(tmp_path / "holdings.xlsx") as book:
        for name, part in {"Equity": rows, "Mutual Funds": rows[:-2], "Combined": rows}.items():
            part.to_excel(book, sheet_name=name, header=False, index=False)
    assert shares(tmp_path / "holdings.xlsx") == {"AAA": 1500, "BBB": 20}


def test_skipped_rows_are_listed(file):
    trades(file(exports.SCHWAB_HISTORY), notes=(notes := Notes()))
    for words in (
        "reinvested dividends, which the adjusted prices count, in rows 5-6",
        "splits, which the adjusted prices count, in row 7",
        "without a trade, in row 8 ('03/04/2024, Journaled Shares, CCC",
        "dividends, interest and cash, in row 9",
        "totals and remarks, in row 10",
    ):
        assert words in " ".join(notes)


@pytest.mark.parametrize(
    ("text", "orders"),
    [("Symbol,Type,Quantity\nAAA,Short,100\n", [("AAA", "cover", 100)]), (SUMMARY_AND_LOTS, [("AAA", "sell", 100)])],
)
def test_closing_orders_the_shares_that_are_held(text, orders, file, tmp_path):
    assert listed(decide(fixed(AAA=0), panel_of(TWO), tmp_path / "out", holdings=file(text))) == orders


@pytest.mark.parametrize(
    "text",
    [
        "Date,Ticker,Type,Qty,Price,Fee\n2024-03-07,AAA,SELL,100,10.5,0\n2024-03-07,BBB,BUY,50,20,0\n",
        'Date,Action,Symbol,Quantity,Price,Fees & Comm,Amount\n03/07/2024,Sell,AAA,100,$10.50,,"$1,050.00"\n'
        '03/07/2024,Buy,BBB,50,$20.00,,"-$1,000.00"\n02/27/2024,Cash Dividend,AAA,,,,$12.00\n',
    ],
)
def test_a_sale_below_the_backtests_price_is_a_loss(text, file, tmp_path):
    panel, strategy = panel_of(TWO.assign(open=TWO["close"])), fixed(AAA=0, BBB=0.5)
    decide(strategy, panel, tmp_path / "runs", 900, holdings={"AAA": 100}, asof="2024-03-06")
    summary = qg.live.reconcile(strategy, panel, runs=tmp_path / "runs", fills=file(text)).summary()
    assert summary[["gap", "slippage"]].tolist() == pytest.approx([-50, -50])


@pytest.mark.parametrize("header", ["Type", "Transaction", "Position", "Description", "x", ""])
@pytest.mark.parametrize(
    "words",
    [
        "SELL,BUY",
        "S,B",
        "Sold 100 AAA @ 10.5,Bought 50 BBB @ 20",
        "Sell to Close,Buy to Open",
        "Venda,Compra",
        "卖出,买入",
    ],
)
def test_sides_are_known_by_their_words(header, words, file):
    sell, buy = words.split(",")
    text = f"date,symbol,{header},quantity,price\n2024-03-07,AAA,{sell},100,10.5\n2024-03-07,BBB,{buy},50,20\n"
    assert trades(file(text)) == [["AAA", -100, 10.5, 0], ["BBB", 50, 20, 0]]


@pytest.mark.parametrize(
    ("columns", "first", "second", "signs"),
    [
        ("side,Type", "sell,Market", "buy,Limit", [-1, 1]),
        ("side,Type", "sell,Cash", "buy,Margin", [-1, 1]),
        ("Action,Position", "Sell,Long", "Buy,Short", [-1, 1]),
        ("Position,Effect", "Long,Close", "Short,Close", [-1, 1]),
        ("Direction", "-1", "1", [-1, 1]),
        ("Buy/Sell", "SELL", "SELL (Ca.)", [-1, 1]),
        ("Type", "Sell", "Sell", [-1, -1]),
        ("Type,Direction", "sell,out", "buy,in", [-1, 1]),
        ("side,Type", "sell,S", "buy,S", [-1, 1]),
    ],
)
def test_columns_that_only_look_like_sides(columns, first, second, signs, file):
    text = f"date,symbol,quantity,price,{columns}\n2024-03-07,AAA,1,10,{first}\n2024-03-07,BBB,1,20,{second}\n"
    assert [row[1] for row in trades(file(text))] == signs


@pytest.mark.parametrize(
    ("text", "held"),
    [
        ("Symbol,Type,Quantity\nAAA,Short,100\nBBB,Margin,5\n", {"AAA": -100, "BBB": 5}),
        ("Symbol,Position,Quantity\nAAA,Short,100\nBBB,Long,5\n", {"AAA": -100, "BBB": 5}),
        ("Symbol,Term,Rating,Quantity\nAAA,Short,Sell,100\nBBB,Long,Hold,5\n", {"AAA": 100, "BBB": 5}),
        ("symbol,shares,note\nAAA,100,sold half in May\n", {"AAA": 100}),
        ("symbol,shares,kind\nAAA,100,-\nCash,5,Sweep\n", {"AAA": 100}),
        ("symbol,shares\nS,100\nB,5\nSHORT,1\nTOTAL,2\n", {"S": 100, "B": 5, "SHORT": 1, "TOTAL": 2}),
        ('AAA,"1,500"\nBBB,20\n', {"AAA": 1500, "BBB": 20}),
        ('symbol,shares,price\nAAA,"1,500",$10\n', {"AAA": 1500}),
        ('symbol,shares,price\nAAA,"1,500","10,5"\nBBB,20,3\n', {"AAA": 1.5, "BBB": 20}),
        (
            "symbol,shares,entry_price,entry_date\nAAA,100,14,\nAAA,60,10,2024-01-08\nAAA,40,20,2024-02-05\n",
            {"AAA": 100},
        ),
        ("symbol,shares,entry_price,entry_date\nAAA,50,10,2024-01-08\nAAA,50,10,2024-02-05\n", {"AAA": 100}),
        ("symbol,shares,row\nAAA,100,Summary\nAAA,60,Lot\nAAA,40,Lot\n", {"AAA": 100}),
        ("symbol,shares,asset type\nAAA,100,Equity\nAAA,-2,Option\n", {"AAA": 100, "AAA (Option)": -2}),
        (SUMMARY_AND_LOTS.replace("USD", "CAD"), {"AAA (CAD)": 100}),
        ("".join(line for line in exports.FLEX_WITH_CODES.splitlines(True) if "DATA,POST" not in line), {}),
    ],
)
def test_what_is_held(text, held, file):
    assert shares(file(text)) == held


def test_a_summary_takes_the_entry_of_its_first_lot(file):
    table = read(read_holdings, file(SUMMARY_AND_LOTS)).table
    assert table.loc["AAA", "shares":"entry_date"].tolist() == [100, 10, pd.Timestamp("2024-01-08")]


def test_a_statement_of_an_account_in_cash_has_no_positions(file):
    lines = [line for line in exports.ACTIVITY_STATEMENT.splitlines(True) if not line.startswith(("Open", "Trades"))]
    with pytest.raises(qg.QuantgenError, match="values stocks, but lists none"):
        shares(file("".join(lines)))
    path = file("".join(lines).replace("16150,0,16150", "0,0,0"))
    assert (shares(path), read(read_holdings, path).cash, trades(path)) == ({}, 2500.75, [])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Symbol,Type,Quantity\nAAA,Short,100\nBBB,Boxed,5\n", "row 3: 'Boxed' under 'Type' is not one of"),
        ("Symbol,Type,Quantity\nAAA,S,100\n", "may be a side"),
        ("Symbol,Side,Quantity\nAAA,Kort,100\n", "'Kort' under 'Side'"),
        ("Symbol,Side,Type,Quantity\nAAA,Long,Short,100\n", "contradicts another column of sides"),
        ("Symbol,Quantity,Market Value\nAAA,100,-1100\n", "is negative, though the shares are not"),
        ("symbol,shares,entry_price\nAAA,100,14\nAAA,60,10\nAAA,40,20\n", "may be their summary"),
        ("symbol,shares,entry_date\nAAA,100,\nAAA,60,2024-01-08\nAAA,40,2024-02-05\n", "may be their summary"),
        ("symbol,shares\nAAA,1,500\n", "3 cells where 2 are expected"),
        (exports.SCHWAB_POSITIONS.replace('"1,500"', '"--"'), "row 4: '--' under 'Qty"),
        (exports.SCHWAB_POSITIONS + exports.SCHWAB_POSITIONS.replace("AAA", "CCC"), "several accounts"),
        (exports.FIDELITY_POSITIONS.replace("Z007,Individual,BBB", "Z008,IRA,BBB"), "the accounts Z007, Z008"),
        (exports.CONSOLE_HOLDINGS.replace("700,0", "700,300"), "leaves the position in doubt"),
        (exports.SCHWAB_HISTORY, "lists trades"),
        (SUMMARY_AND_LOTS.replace("Open Positions", "Offene Positionen"), "no section of positions"),
    ],
    ids=lambda text: text[:30],
)
def test_holdings_in_doubt_are_refused(text, message, file):
    with pytest.raises(qg.QuantgenError, match=message):
        shares(file(text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (exports.SCHWAB_HISTORY.replace('"Buy"', '"Cancel Buy"'), "row 4: 'Cancel Buy' under 'Action'"),
        (exports.SCHWAB_HISTORY.replace('"100"', '""'), "row 3: '' under 'Quantity'"),
        (exports.SCHWAB_HISTORY.replace('"$10.50"', '""'), "row 3: '' under 'Price'"),
        (exports.TRADING_212_HISTORY.replace("USD,1.25", "USD,"), "has no exchange rate"),
        ("date,symbol,side,type,quantity,price\n2024-03-07,AAA,buy,SELL,1,10\n", "contradicts another column"),
        ("date,symbol,type,quantity,price\n2024-03-07,AAA,Sell,1,10\n2024-03-07,BBB,Swap,1,20\n", "'Swap' under"),
        ("date,symbol,quantity,price\n03/07/2024,AAA,1,10\n", r"settles it\. Write the dates with the year first"),
    ],
    ids=lambda text: text[-30:],
)
def test_fills_in_doubt_are_refused(text, message, file):
    with pytest.raises(qg.QuantgenError, match=message):
        trades(file(text))


def test_advice_on_a_mark_in_doubt_works_from_the_command_line(file, tmp_path):
    line = [*signal_line(tmp_path), "--asof", "2024-07-03", "--dry-run", "--holdings"]
    message = answer(*line, file('symbol,shares\nA,"1,500"\n'))["message"]
    assert "without a mark for thousands (1500)" in message and "decimal=" not in message
    assert answer(*line, file("symbol,shares\nA,1500\n"))["equity"] == 25_000
    assert shares(qg.data.File(file('symbol,shares\nA,"1,500"\n'), decimal=".")) == {"A": 1500}


@pytest.mark.parametrize(
    ("text", "cash"),
    [
        ("symbol,shares\nAAA,5\nCash,250\n", 250),
        ("symbol,shares\nAAA,5\nCASH,250\n", 250),
        (exports.SCHWAB_POSITIONS.replace("$2,500.75", "-$2,500.75"), -2500.75),
        (exports.FIDELITY_POSITIONS.replace("Margin", "Short"), None),
        (exports.ACTIVITY_STATEMENT.replace("Base Currency,USD", "Base Currency,EUR"), None),
        (exports.ACTIVITY_STATEMENT.replace("Currency,USD", "Currency,EUR").replace("EUR,100,", "EUR,0,"), 2391.75),
    ],
    ids=["row", "capitals", "margin", "short sales", "two currencies", "another base"],
)
def test_the_cash_is_taken_only_where_it_is_all_there(text, cash, file):
    assert read(read_holdings, file(text)).cash == cash


def test_a_stock_named_cash_is_a_position(file):
    assert shares(file("symbol,shares\nCASH,250\n"), panel_of(bars(CASH=[50, 50]))) == {"CASH": 250}


def test_the_job_takes_the_statements_cash_and_an_option_is_a_position(file, tmp_path):
    day = decide(fixed(AAA=0), panel_of(TWO), tmp_path / "plain", None, holdings=file(exports.SCHWAB_POSITIONS))
    assert day.manifest["equity"] == 2500.75 + 1500 * 11 + 20 * 20
    option = "BBB 06/21/2024 25.00 C"
    path = file(exports.SCHWAB_POSITIONS.replace('"BBB"', f'"{option}"'))
    assert shares(path) == {"AAA": 1500, option: 20}


@pytest.mark.parametrize(
    ("layout", "written"),
    [("SCHWAB_POSITIONS", "18:15"), ("FIDELITY_POSITIONS", "18:15"), ("ACTIVITY_STATEMENT", "23:59")],
)
def test_a_fresh_copy_of_an_old_statement_is_old(layout, written, file):
    assert read(read_holdings, file(getattr(exports, layout))).written == pd.Timestamp(f"2024-03-07 {written}")


def test_symbols_are_spelled_as_the_data_spells_them(file):
    india = panel_of(bars("2024-03-07", "in", **{"AAA.NS": [10, 10], "BBB.NS": [20, 20]}), "in")
    assert shares(file(exports.KITE_HOLDINGS), india) == {"AAA.NS": 1500, "BBB.NS": 20}
    classes = panel_of(bars(**{"BRK-B": [10, 10], "BF-A": [5, 5], "BF.A": [5, 5]}))
    assert shares(file("symbol,shares\nBRK/B,1\nBF A,2\n"), classes) == {"BRK-B": 1, "BF A": 2}


def test_pence_are_pounds_and_another_listing_is_another_name(file):
    london = panel_of(bars("2024-03-07", "uk", **{"AAA.L": [10, 10], "BBB.L": [20, 20]}), "uk")
    text = exports.TRADING_212_HISTORY.replace("10.50,USD,1.25", "1050,GBX,100")
    assert trades(file(text), london) == [["AAA.L", -100, 10.5, 0.2], ["BBB", 50, 20, 0.8]]
    holdings = read(read_holdings, file("symbol,shares,entry_price\nAAA,5,950\n"), london)
    assert holdings.table["entry_price"].to_dict() == {"AAA.L": 9.5}


def test_an_activity_statements_times_are_new_yorks(file):
    tokyo = panel_of(bars("2024-03-08", "jp", AAA=[10, 10], BBB=[20, 20]), "jp")
    fills = read(read_fills, file(exports.ACTIVITY_STATEMENT.replace("09:30:0", "19:00:0")), tokyo)
    assert set(fills["date"]) == {pd.Timestamp("2024-03-08")}
