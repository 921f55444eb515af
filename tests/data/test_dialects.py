"""Random panels, written in random dialects and read back."""

import csv
import io

import numpy as np
import pandas as pd
import pytest

from tests.data.samples import load_faulty

HEADERS = {
    "cp1252": ["Datum", "Kürzel", "Schlusskurs", "Stück"],
    "gbk": ["日期", "代码", "收盘价", "成交量"],
    "utf-8": ["date", "symbol", "close", "volume"],
    "utf-8-sig": ["Trade Date", "Ticker", "Close/Last", "Vol."],
    "utf-16": ["<DATE>", "<TICKER>", "<CLOSE>", "<VOL>"],
}
DATES = [
    "%Y-%m-%d",
    "%Y%m%d",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d.%m.%Y",
    "%b %d, %Y",
    "%d-%b-%y",
    "%Y/%m/%d 00:00:00",
    "epoch",
]
TICKERS = ["AAPL", "NA", "000001", "BRK.B", "7203", "LOW", "NULL", "1E5", "TRUE", "SUM"]


@pytest.mark.parametrize("seed", range(150))
def test_round_trip(tmp_path, seed):
    rng = np.random.default_rng(seed)

    def pick(options):
        return options[rng.integers(len(options))]

    layout, encoding, date_format = pick(["long", "wide", "single"]), pick(list(HEADERS)), pick(DATES)
    symbols = list(map(str, rng.choice(TICKERS, 1 if layout == "single" else rng.integers(2, 6), replace=False)))
    dates = pd.bdate_range(
        pd.Timestamp("1995-01-02") + pd.Timedelta(days=rng.integers(9000)), periods=rng.integers(20, 40)
    )
    walk = np.exp(rng.normal(0, 0.02, (len(dates), len(symbols))).cumsum(axis=0))
    close = (
        pd.DataFrame(walk * 10 ** rng.uniform(0, 5, len(symbols)), dates, symbols)
        .round(2)
        .mask(rng.random(walk.shape) < 0.1)
    )
    volume = pd.DataFrame(rng.integers(1, 10**7, walk.shape), dates, symbols)
    decimal, thousands = pick([(".", ""), (".", ","), (",", ""), (",", "."), (",", " "), (".", "'")])
    currency, missing = pick(["", "", "$"]), pick(["", "NA", "null", "-"])

    def number(value, pattern="{:,.2f}", sign=currency):
        return missing if np.isnan(value) else sign + pattern.format(value).translate({44: thousands, 46: decimal})

    def day(date):
        return str(int(date.timestamp() * 1000)) if date_format == "epoch" else date.strftime(date_format)

    case = pick([str, str.upper, str.lower])
    header = [case(name) for name in HEADERS[encoding]]
    rows = [
        [day(at), name, number(price), number(shares, "{:,}", "")]
        for name in symbols
        for at, price, shares in zip(dates, close[name], volume[name], strict=True)
    ]
    if layout == "wide":
        header, rows = [pick([header[0], ""]), *symbols], [[day(at), *map(number, close.loc[at])] for at in dates]
    else:
        order = rng.permutation([0, 2, 3] if layout == "single" else 4)
        header, *rows = ([row[at] for at in order] for row in [header, *rows])
    rows = rows[:: pick([1, -1])]
    rows.insert(rng.integers(len(rows)), [])
    above, below = (
        pick([[], [["Price history"], []], [["# exported 2024-01-05"]]]),
        pick([[], [[], ["Source: a test"]]]),
    )
    text = io.StringIO()
    quoting = pick([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    writer = csv.writer(text, delimiter=pick(",;\t|"), lineterminator=pick(["\n", "\r\n", "\r"]), quoting=quoting)
    writer.writerows([*above, header, *rows, *below])
    path = tmp_path / f"{symbols[0] if layout == 'single' else 'export'}.csv"
    path.write_bytes(text.getvalue().encode(encoding))

    panel = load_faulty(path)
    assert list(panel.dates) == list(dates)
    assert sorted(panel.symbols) == sorted(symbols)
    np.testing.assert_array_equal(panel["close"][symbols], close)
    if layout != "wide":
        np.testing.assert_array_equal(panel["volume"][symbols], volume)
