"""Small simulated stand-ins for the files and panels that the examples take the reader to have."""

import functools
from pathlib import Path

import pandas as pd

import quantgen as qg

# The daily job's clock: after the close of a week's first bar, so that a weekly strategy trades.
NOW = "2020-06-01 18:00"


@functools.cache
def _bars():
    panel = qg.datasets.simulate(symbols=12, days=400, sectors=3, start="2019-01-02")
    bars = pd.concat({name: panel[name].stack() for name in ("open", "high", "low", "close", "volume")}, axis=1)
    bars = bars.rename_axis(["date", "symbol"]).reset_index()
    return bars[bars["date"].isin(qg.Market("us").sessions("2019-01-02", "2020-06-30"))]


def _symbols():
    return _bars()["symbol"].unique()


def _write(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(table).to_csv(path, index=False)


def _prices(folder):
    for symbol, bars in _bars().groupby("symbol"):
        _write(folder / f"{symbol}.csv", bars.drop(columns="symbol"))


def _history(folder):
    _write(folder / "bars.csv", _bars()[_bars()["date"] < "2020-06-30"])


def _today(path):
    _write(path, _bars()[_bars()["date"] >= "2020-06-25"])


def _store(folder):
    qg.data.append(folder, _bars(), market="us")


def _sectors(path):
    _write(path, {"symbol": _symbols(), "sector": ["Energy", "Banks", "Retail"] * 4})


def _dividends(path):
    _write(path, {"date": "2020-03-02", "symbol": _symbols()[:2], "dividend": 0.25})


def _members(path):
    _write(path, {"symbol": _symbols()[:10], "start": "2019-01-02", "end": None})


def _annual(path):
    years = [
        pd.DataFrame({"symbol": _symbols(), "period_end": f"{year}-12-31", "earnings_per_share": range(1, 13)})
        for year in (2018, 2019)
    ]
    _write(path, pd.concat(years))


def _holdings(path):
    _write(path, {"symbol": _symbols()[:2], "shares": [100, -50]})


def _fills(path):
    order = {"date": "2020-06-02", "symbol": _symbols()[:1], "side": "sell", "quantity": 100}
    price = _bars().set_index(["date", "symbol"]).loc[(order["date"], order["symbol"][0]), "open"]
    _write(path, order | {"price": price, "fee": 1})


def _trades(path):
    _write(path, qg.traders.simulate(traders=25, weeks=3).trades)


def _order_events(folder):
    from tests.book.feed_files import dbn_bytes, mbo

    minute = 60 * 10**9
    quotes = [("B", 10.0), ("A", 10.5), ("B", 10.25), ("A", 10.375)]
    records = [
        mbo("A", side, price, 10, n + 1, at=n * minute + 1, publisher=41) for n, (side, price) in enumerate(quotes)
    ]
    folder.mkdir()
    (folder / "20240703.mbo.dbn").write_bytes(dbn_bytes(records, symbols=[("HL", 7, 0)]))


def _language_model(folder):
    """A folder of that name is read in place of the hub's model, so nothing is downloaded."""
    from tests.llm.networks import save_network

    save_network(folder)


# How an example mentions it, and what makes it. The path is the mention's last word.
_MAKERS = {
    "prices/": _prices,
    "downloads/": _prices,
    "history/": _history,
    "today.csv": _today,
    "--data store": _store,
    "sectors.csv": _sectors,
    "dividends.csv": _dividends,
    "members.csv": _members,
    "annual.csv": _annual,
    "holdings.csv": _holdings,
    "fills.csv": _fills,
    "trades.csv": _trades,
    "days/": _order_events,
    "HuggingFaceTB/SmolLM2-135M-Instruct": _language_model,
}


def make_files(text):
    """Make, in the working folder, each file that the text mentions."""
    for mention, make in _MAKERS.items():
        if mention in text:
            make(Path(mention.split()[-1]))


def reader_panels():
    """The reader's own markets, under the names that the examples give them."""
    return {name: qg.datasets.simulate(symbols=8, days=45, seed=seed) for seed, name in enumerate(["cn", "us", "br"])}
