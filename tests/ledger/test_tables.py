import pandas as pd
import pytest

import quantgen as qg
from quantgen.ledger import tables


@pytest.mark.parametrize("stops", [None, qg.Stops(loss=0.02)])
@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_a_long_table_of_fills_is_the_same_as_a_short_one(stops, zone, monkeypatch):
    close = qg.datasets.simulate(symbols=5, days=60)["close"]
    close.columns = ["A", "BRK.B", "eight.ch", "貴州茅台", "a name of more than sixteen bytes"]
    if zone:
        close.index = pd.date_range("2024-01-04 09:00", periods=60, freq="min", tz=zone)
    panel, strategy = qg.Panel({"close": close}), qg.Strategy("returns", qg.TopK(2), stops=stops)
    with pytest.warns(qg.QuantgenWarning) if stops else monkeypatch.context():
        short, long = qg.backtest(strategy, panel), qg.backtest(strategy, panel)
    expected = short.fills
    monkeypatch.setattr(tables, "_LONG", 7)
    pd.testing.assert_frame_equal(long.fills, expected, check_exact=True)
    assert expected["date"].isin(panel.dates).all() and expected["date"].dtype == panel.dates.dtype
    long.fills.loc[0, ["reason", "value"]] = "edited", 0.0
    assert long.fills["reason"].eq("edited").sum() == 1
    pd.testing.assert_frame_equal(long.trades, short.trades)
