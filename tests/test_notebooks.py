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
def test_a_notebook_asks_a_question_and_ends_with_its_limits(path):
    cells = nbformat.read(path, as_version=4).cells
    assert cells[0].cell_type == cells[-1].cell_type == "markdown"
    assert re.match(r"# .+\?\n", cells[0].source)
    assert cells[-1].source.startswith("## What this shows, and what it does not\n")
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


def test_warnings_and_tracebacks_are_caught_and_no_name_outlives_its_notebook(run, tmp_path):
    for _ in range(2):
        assert complaints(run([new_code_cell("import warnings; warnings.warn('stray')")], tmp_path))
    with pytest.raises(CellExecutionError, match="NameError"):
        run([new_code_cell("warnings")], tmp_path)
