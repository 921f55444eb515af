import ast
import re
from pathlib import Path

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_core.utils import run_sync
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError
from nbformat.v4 import new_code_cell, new_notebook

import quantgen as qg
from tests.mistakes import MISTAKES, PRELUDE

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
OWN_DATA = "\n\n# For your own data, uncomment and edit:\n"

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


@pytest.fixture(scope="module")
def run():
    """Runs cells in an empty namespace and returns their outputs. One kernel serves all, as imports take seconds."""
    kernel = AsyncKernelManager()
    client = NotebookClient(new_notebook(), km=kernel, timeout=600)

    def outputs(cells, folder):
        fresh = f"import os; os.chdir({str(folder)!r})\n%reset -f"
        client.nb = new_notebook(cells=[new_code_cell(fresh), *cells])
        return [output for cell in client.execute().cells for output in cell.get("outputs", [])]

    yield outputs
    client.kc.stop_channels()
    run_sync(kernel.shutdown_kernel)(now=True)


def complaints(outputs):
    """Tracebacks, warnings, and whatever else a notebook shows in red."""
    return [output for output in outputs if output.output_type == "error" or output.get("name") == "stderr"]


def assigned(code):
    names = [node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)]
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}


@each_notebook
def test_a_notebook_asks_a_question_decides_it_and_points_on(path):
    cells = nbformat.read(path, as_version=4).cells
    assert cells[0].cell_type == cells[-1].cell_type == "markdown"
    assert re.match(r"# .+\?\n", cells[0].source)
    assert cells[-1].source.startswith("## What this shows, and what it does not\n")
    assert cells[-3].source.startswith("## Decide\n") and "print(" in cells[-2].source
    following = NOTEBOOKS[NOTEBOOKS.index(path) + 1 :]
    (link,) = re.findall(r"\nNext: \[.+\]\((.+)\)", cells[-1].source)
    assert link == following[0].name if following else (path.parent / link).is_file()
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


@each_notebook
def test_one_cell_points_a_notebook_at_other_data(path):
    cells = nbformat.read(path, as_version=4).cells
    _, imports, heading, data, *rest = cells
    assert [cell for cell in cells if "parameters" in cell.metadata.get("tags", [])] == [data]
    assert heading.source.startswith("## Your data\n") and not assigned(imports.source)

    sample, own = data.source.split(OWN_DATA)
    assert assigned(re.sub(r"(?m)^# ", "", own)) == assigned(sample)
    later = "\n".join(cell.source for cell in rest if cell.cell_type == "code")
    assert not assigned(later) & assigned(sample)
    assert not re.search(r"sp500|qg\.load|\.read\(|SIM\d|AAPL", later)


@each_notebook
def test_a_notebook_runs_without_complaint_and_draws(path, run, tmp_path):
    outputs = run(nbformat.read(path, as_version=4).cells, tmp_path)
    assert not complaints(outputs)
    assert any("application/vnd.plotly.v1+json" in output.get("data", {}) for output in outputs)
    shown = "".join(output.get("data", {}).get("text/plain", "") for output in outputs)
    assert "dtype:" not in shown and "widget" not in str([list(output.get("data", {})) for output in outputs])
    assert outputs[-1].name == "stdout"


@pytest.mark.parametrize("number", [1, 2, 7, 12])
def test_a_notebook_works_on_a_file_of_one_stock(number, run, tmp_path):
    cells = nbformat.read(NOTEBOOKS[number - 1], as_version=4).cells
    qg.datasets.sp500().since("2016" if number == 12 else "2004")["close"]["KO"].rename("close").to_csv(
        tmp_path / "KO.csv"
    )
    cells[3].source = re.sub(r"(?m)^panel = .*", 'panel = qg.load("KO.csv", market="us")', cells[3].source)
    if number == 7:
        cells[3].source += "\nstrategy = qg.Strategy('0.97 * (returns < 0)', qg.AsWeights())"
        cells[3].source += "\nlimits = qg.live.Limits(max_position=1)"
    outputs = run(cells, tmp_path)
    assert not complaints(outputs) and "nothing to judge" not in str(outputs)


@pytest.mark.parametrize("number", [3, 4, 5, 8, 9, 11, 13])
def test_a_notebook_that_needs_many_stocks_says_so_at_once(number, run, tmp_path):
    cells = nbformat.read(NOTEBOOKS[number - 1], as_version=4).cells[:4]
    cells[3].source = cells[3].source.replace(OWN_DATA, "\npanel = panel.select(panel.symbols[:1])\n")
    with pytest.raises(CellExecutionError, match="AssertionError.*For one"):
        run(cells, tmp_path)


@pytest.mark.parametrize(("mistake", "words"), MISTAKES.items())
def test_a_usual_mistake_takes_ten_lines_at_most(mistake, words, run, tmp_path):
    (tmp_path / "prices.csv").touch()
    cell = new_code_cell(f"{PRELUDE}\n{mistake}", metadata={"tags": ["raises-exception"]})
    (error,) = run([cell], tmp_path)
    lines = "\n".join(error.traceback).splitlines()
    assert len(lines) <= 10 and words in "".join(lines)
    assert re.fullmatch(r"Cell In\[\d+\], line 3", lines[0]) and lines[1].strip() == mistake


def test_warnings_and_tracebacks_are_caught_and_no_name_outlives_its_notebook(run, tmp_path):
    for _ in range(2):
        assert complaints(run([new_code_cell("import warnings; warnings.warn('stray')")], tmp_path))
    with pytest.raises(CellExecutionError, match="NameError"):
        run([new_code_cell("warnings")], tmp_path)
