"""pyproject.toml declares what the source imports. `make wheel` checks the built package."""

import re
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
MODULE_OF = {"scikit_learn": "sklearn", "xgboost_cpu": "xgboost"}
_IMPORT = re.compile(
    r'^\s*(?:from (\w+)[\w.]* import |import (\w+)[\w.]*(?: as \w+)?$)|\brequire\("(\w+)', re.MULTILINE
)


def modules(requirements):
    names = {re.match(r"[\w-]+", requirement)[0].replace("-", "_") for requirement in requirements}
    return {MODULE_OF.get(name, name) for name in names}


def test_the_declared_dependencies_are_those_that_the_source_imports():
    paths = [path for folder in ("quantgen", "data_loaders", "backtests") for path in (ROOT / folder).rglob("*.py")]
    imported = {"".join(match) for path in paths for match in _IMPORT.findall(path.read_text())}
    extras = PROJECT["optional-dependencies"]
    for_users = set(re.search(r"\[(.*)\]", extras["all"][0])[1].split(",")) - {"lab"}  # JupyterLab is only started
    declared = modules([*PROJECT["dependencies"], *(each for extra in for_users for each in extras[extra])])
    assert imported - sys.stdlib_module_names - {"quantgen"} == declared | {"IPython"}
    assert "ipython" in modules(extras["lab"])


def test_the_quick_check_has_real_tests_of_every_package():
    files = [ROOT / name for name in (ROOT / "tests" / "quick.txt").read_text().split()]
    assert [file for file in files if not file.is_file()] == []
    packages = {path.parent.name for path in (ROOT / "quantgen").glob("*/__init__.py")}
    assert packages <= {file.relative_to(ROOT).parts[1] for file in files}
