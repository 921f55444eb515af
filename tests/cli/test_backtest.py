import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import quantgen as qg
from quantgen.cli import main

BACKTESTS = Path(__file__).parents[2] / "backtests"

# On the command line a warning is printed, and the run goes on.
pytestmark = pytest.mark.filterwarnings("always::quantgen.errors.QuantgenWarning")


@pytest.fixture
def command(tmp_path, capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as exit_:
            main(["backtest", *map(str, arguments), "--out", str(tmp_path / "out")])
        printed = capsys.readouterr()
        summary = json.loads((tmp_path / "out" / "summary.json").read_text()) if exit_.value.code == 0 else None
        return exit_.value.code, summary, printed

    return run


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    panel = qg.datasets.simulate(symbols=60, days=1100, sectors=3)
    bars = pd.concat({name: panel[name].stack() for name in ("open", "high", "low", "close", "volume")}, axis=1)
    bars.reset_index().to_parquet(folder / "bars.parquet")
    panel.sectors.to_csv(folder / "sectors.csv")
    return "--data", folder / "bars.parquet", "--sectors", folder / "sectors.csv"


@pytest.mark.parametrize("path", sorted(BACKTESTS.glob("*.py")), ids=lambda path: path.stem)
def test_every_strategy_file_runs(command, path, data, tmp_path):
    if "futures" in path.stem:
        qg.data.append(tmp_path / "store", qg.datasets.simulate_futures(markets=3, days=400))
        data = "--data", tmp_path / "store", "--capital", 1e8
    code, summary, printed = command(path, *data)
    assert code == 0, printed.err
    assert summary["fill_count"] > 10
    assert summary["costs_paid"] > 0


def test_a_formula_with_options_equals_the_library(command):
    options = "--rule top:3 --rebalance monthly --bps 7 --start 2015 --capital 5e4 --benchmark SP500 --risk-free 0.02"
    code, summary, printed = command("--formula", "-ts_mean(returns, 5)", *options.split())
    strategy = qg.Strategy("-ts_mean(returns, 5)", qg.TopK(3), rebalance="monthly", costs=qg.Costs(bps=7))
    result = qg.backtest(strategy, qg.datasets.sp500(), capital=5e4, start="2015", benchmark="SP500", risk_free=0.02)
    assert code == 0
    assert {name: summary[name] for name in result.summary().index} == result.summary().to_dict()
    assert repr(result) in printed.out


def test_factors_reach_the_report(command, tmp_path):
    index = qg.datasets.sp500().references.pct_change().dropna()
    (100 * index).rename(columns={"SP500": "Mkt-RF"}).assign(RF=0.0).to_csv(tmp_path / "factors.csv")
    code, _, printed = command(
        BACKTESTS / "momentum.py", "--factors", tmp_path / "factors.csv", "--factors-in", "percent"
    )
    assert code == 0, printed.err
    assert "<th>Mkt-RF</th>" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--formula", "ts_men(close, 5)"], "ts_mean"),
        (["--formula", "volume"], "'volume'"),
        (["--formula", "close", "--rule", "top:many"], "top:10"),
        (["--formula", "close", "--data", "nowhere.csv"], "nowhere.csv"),
        (["--formula", "close", "--market", "cn"], "needs --data"),
        (["--formula", "close", "--start", "2050"], "No bars"),
        (["missing.py"], "no strategy file"),
        ([], "either a strategy file or --formula"),
    ],
)
def test_bad_input_is_one_message_and_writes_nothing(command, tmp_path, arguments, message):
    code, _, printed = command(*arguments)
    assert code == 2
    assert message in printed.err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("plan = 1", "must define `strategy"),
        ("strategy = (", "SyntaxError"),
        ("strategy = qg.Stratgy()", "line 2: AttributeError"),
        ("strategy = qg.Strategy(lambda panel: 1 / 0)", "line 2: ZeroDivisionError"),
        ("strategy = qg.Strategy(lambda panel: panel['returns'].shift(-1))", "looks ahead"),
    ],
)
def test_a_faulty_strategy_file_is_explained(command, tmp_path, source, message):
    (tmp_path / "mine.py").write_text(f"import quantgen as qg\n{source}\n")
    code, _, printed = command(tmp_path / "mine.py")
    assert code == 2
    assert message in printed.err


def test_the_process_exits_without_a_traceback(tmp_path):
    (tmp_path / "taken").touch()
    arguments = ["backtest", "--formula", "returns", "--start", "2022", "--out", tmp_path / "taken"]
    done = subprocess.run([sys.executable, "-m", "quantgen", *arguments], capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.startswith("error: Cannot lock")


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("cn-ashare-300", ["--formula", "-ts_mean(returns, 5)", "--rebalance", "monthly", "--market", "cn"]),
        ("cn-ashare-300", [BACKTESTS / "china_dropout.py", "--market", "cn", "--volume-unit", "100"]),
        ("us-stocknet-88", [BACKTESTS / "reversal.py"]),
        ("us-sp500-2015-2020", [BACKTESTS / "sector_neutral.py", "--market", "us", "--on-duplicate", "first"]),
    ],
)
def test_real_data(command, real_data, name, arguments):
    code, summary, printed = command(*arguments, "--data", real_data / "bars" / name)
    assert code == 0, printed.err
    assert summary["fill_count"] > 1000
    assert summary["fill"] == ("next_close" if "china_dropout" in str(arguments) else "next_open")
    assert "no short sales" not in summary["notes"]
