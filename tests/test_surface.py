import inspect

from tests import surface

EXPORTED = {
    f"{module.__name__}.{name}": (module, name) for module in surface.exporting_modules() for name in module.__all__
}


def test_names_signatures_and_flags_are_as_pinned():
    # Programs are written against these. Add to them with `python -m tests.surface`, and take nothing away.
    assert surface.describe() == surface.PINNED.read_text().splitlines()


def test_whatever_is_exported_has_a_docstring():
    values = {path: getattr(module, name) for path, (module, name) in EXPORTED.items()}
    assert [path for path, value in values.items() if not inspect.getdoc(value)] == []
