import gzip
import re

import pandas as pd
import pytest

from quantgen.data import datasets
from quantgen.tables import streaming
from tests.data.samples import assert_same_panel, load_faulty, write

CHANGES = {
    "clean": (lambda text: text, True),
    "title, CRLF and empty last lines": (lambda text: ("Prices\n\n" + text + "\n\n").replace("\n", "\r\n"), True),
    "quoted symbols": (lambda text: text.replace("000002", '"000002"'), True),
    "an empty last cell": (lambda text: text + "2016-01-04,000001,5.5,\n", True),
    "a BOM and no header": (
        lambda text: "\ufeff" + re.sub(r"^d.*\n|,[^,]*(?=\n)", "", text.replace(",00000", ",X")),
        True,
    ),
    "no last line end": (lambda text: text.rstrip(), True),
    "far shorter rows later": (lambda text: text + "2016-01-04,A,5,\n" * 2000, True),
    "an exponent and NA": (lambda text: text + "2016-01-04,000001,5.5e1,NA\n", True),
    "no symbol": (lambda text: text + "2016-01-04,,5.5,1\n", True),
    "an unreadable date": (lambda text: text + "2016-13-45,000001,5.5,1\n", True),
    "an infinite price": (lambda text: text + "2016-01-04,000001,inf,1\n", True),
    "a damaged cell": (lambda text: text + "2016-01-04,000001,about 5,1\n", False),
    "a footer": (lambda text: text + "Source: nobody\n", False),
    "an empty row": (lambda text: text + "\n2016-01-04,000001,5.5,1\n", False),
    "a quote after a space": (lambda text: text + '2016-01-04, "000001",5.5,1\n', False),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("worth_kernels", [0, streaming.WORTH_KERNELS])
def test_the_fast_path_agrees_with_the_general_one(tmp_path, monkeypatch, change, packed, worth_kernels):
    panel = datasets.simulate(symbols=3, days=150)
    table = pd.DataFrame(
        {name: panel[name].set_axis(["000001", "000002", "NA"], axis=1).stack() for name in ("close", "volume")}
    )
    edit, regular = CHANGES[change]
    path = write(tmp_path, edit(table.rename_axis(["date", "symbol"]).to_csv(lineterminator="\n")))
    if packed:
        path.write_bytes(gzip.compress(path.read_bytes()))
    general = load_faulty(path)

    outcomes, read = [], streaming.read_regular
    monkeypatch.setattr(streaming, "BLOCK", 4096)
    monkeypatch.setattr(streaming, "WORTH_KERNELS", worth_kernels)
    monkeypatch.setattr(streaming, "read_regular", lambda *given: outcomes.append(read(*given)) or outcomes[-1])
    fast = load_faulty(path)
    assert (outcomes[-1] is not None) == regular
    assert_same_panel(fast, general)
    pd.testing.assert_frame_equal(fast.issues, general.issues)
