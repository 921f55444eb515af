import pandas as pd
import pytest

import quantgen as qg
from data_loaders.order_books import import_books
from quantgen.errors import DataError, InputError
from tests.book.feed_files import dbn_bytes, mbo

MINUTE = 60 * 10**9
RECORDS = [
    mbo("A", "B", 10.0, 30, 1, at=1),
    mbo("A", "A", 10.5, 10, 2, at=2),
    mbo("T", "B", 10.5, 4, 0, at=MINUTE + 1, flags=0),
    mbo("C", "A", 10.5, 4, 2, at=MINUTE + 1),
    mbo("A", "B", 10.25, 6, 3, at=3 * MINUTE + 1),
]


def test_bars_are_stamped_at_their_end_and_stored_once(tmp_path):
    (tmp_path / "feed.dbn").write_bytes(dbn_bytes(RECORDS))
    for symbols in (None, "XYZ"):
        import_books(tmp_path / "store", str(tmp_path / "feed.dbn"), symbols=symbols, market="us")
    panel = qg.load(tmp_path / "store")
    assert panel["close"].index.equals(
        pd.DatetimeIndex([f"2024-07-03 09:3{minute}" for minute in (1, 2, 4)], tz="America/New_York")
    )
    assert panel["close"]["XYZ"].tolist() == [10.25, 10.25, 10.375] and panel["volume"]["XYZ"].tolist() == [0, 4, 0]
    assert qg.Formula("imbalance + signed_volume")(panel)["XYZ"].tolist() == pytest.approx([0.5, 4 + 2 / 3, 0])


@pytest.mark.parametrize(
    ("record", "error", "message"),
    [
        (mbo("A", "B", 9, 1, 1, publisher=39), InputError, "--venue: 2, 39"),
        (mbo("C", "B", 9, 1, 8, at=4 * MINUTE), DataError, "row 6"),
    ],
    ids=["two venues", "a fault"],
)
def test_nothing_is_stored_from_a_feed_that_is_refused(tmp_path, record, error, message):
    (tmp_path / "feed.dbn").write_bytes(dbn_bytes([*RECORDS, record]))
    with pytest.raises(error, match=message):
        import_books(tmp_path / "store", str(tmp_path / "feed.dbn"), strict=True)
    assert not (tmp_path / "store").exists()
