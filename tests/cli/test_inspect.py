import pandas as pd
import typer
from typer.testing import CliRunner

from quantgen.cli.inspect import inspect
from tests.data.samples import write


def run(*arguments):
    app = typer.Typer()
    app.command()(inspect)
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_it_prints_what_was_read_and_the_issues(tmp_path):
    path = write(tmp_path, "Tag;Ende\n03/04/2024;10,5\n04/04/2024;=\x1b[2J\n05/04/2024;11\n", "\x1b[31mSAP.csv")
    result = run(path, "--columns", "Ende=close", "--date-format", "%d/%m/%Y", "--out", tmp_path)
    for expected in (
        "3 bars x 1 symbols, 2024-04-03 to 2024-04-05",
        "10.5",
        "unreadable number (1): set to missing",
        "row 3",
    ):
        assert expected in result.output
    assert "\x1b" not in result.output
    assert "unreadable number" in pd.read_csv(tmp_path / "issues.csv")["kind"].tolist()


def test_an_error_names_the_flag_that_settles_it(tmp_path):
    error = run(write(tmp_path, "date,close\n03/04/2024,1\n")).exception
    assert error.__notes__ == ["On the command line: --date-format."]


def test_it_counts_instruments_and_rolls(tmp_path):
    rows = "date,contract,expiry,close\n2024-03-13,H4,2024-03-15,100\n2024-03-13,M4,2024-06-21,101\n"
    rows += "2024-03-12,H4,2024-03-15,99\n2024-03-14,M4,2024-06-21,102\n"
    terms = write(tmp_path, "symbol,multiplier,currency\nDAX,25,EUR\n", "terms.csv")
    rates = write(tmp_path, "date,EURUSD\n2024-03-12,1.09\n", "rates.csv")
    result = run(
        write(tmp_path, rows, "DAX.csv"), "--instruments", terms, "--rolls", 2, "--fx", rates, "--currency", "USD"
    )
    assert "Instruments: future (1)\nAccount in USD, with rates for EUR\nRolls: 1\n" in result.output
