"""The public surface as text, a line for each name. `python -m tests.surface` rewrites tests/surface.txt."""

import ast
import functools
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import typer.main

import quantgen as qg
from quantgen.cli.app import app

PINNED = Path(__file__).with_name("surface.txt")
# Users are handed these, and never build one, so their constructors are not promised.
RESULTS = {
    "Alpha", "Analysis", "Appended", "BacktestResult", "Calibration", "Decay", "Decisions", "Evaluation", "Evaluations",
    "Events", "ExecutionResult", "Explanation", "FeatureSet", "Generalization", "LookaheadCheck", "MiningReport",
    "MiningResult", "Reconciliation", "Scorecard", "Shortfall", "Split", "TradeLog", "TradingDay", "TrainedPolicy",
    "Verdict",
}  # fmt: skip


def describe():
    """Exported names, the classes that their calls return, and the command's flags."""
    lines, seen, returned = [], {}, []
    for module in exporting_modules():
        for name in sorted(module.__all__):
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.ismodule(value):
                lines.append(f"{path}: module")
            elif id(value) in seen:
                lines.append(f"{path} is {seen[id(value)]}")
            else:
                seen[id(value)] = path
                lines += _value(path, value, returned, built=name not in RESULTS)
    while returned:
        if id(kind := returned.pop(0)) not in seen:
            seen[id(kind)] = kind.__name__
            lines += _value(f"returned {kind.__name__}", kind, returned, built=False)
    return lines + list(_commands())


def exporting_modules():
    packages = [f"quantgen.{each.name}" for each in pkgutil.iter_modules(qg.__path__) if each.ispkg]
    modules = [qg, qg.datasets, *map(importlib.import_module, packages)]
    return [module for module in modules if hasattr(module, "__all__")]


def members(kind):
    """Attributes without an underscore that quantgen defines."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("quantgen")]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base), *_assigned(base))}
    return sorted(name for name in names if not name.startswith("_"))


def _assigned(kind):
    nodes = ast.walk(ast.parse(inspect.getsource(kind)))
    stored = [node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)]
    return [node.attr for node in stored if ast.unparse(node.value) == "self"]


def _value(path, value, returned, built):
    if inspect.isfunction(value):
        returned += _classes_returned(value)
        return [path + _signature(value)]
    if not inspect.isclass(value):
        return [f"{path}: type"]
    if issubclass(value, Exception):
        bases = [base.__name__ for base in value.__mro__[1:] if base not in (Exception, BaseException, object)]
        return [f"{path}: raised, is {bases}, exit code {getattr(value, 'exit_code', None)}"]
    lines = [path + (_signature(value) if built else ": result")]
    options = inspect.signature(value).parameters if built else ()
    attributes = []
    for name in members(value):
        member = getattr(value, name, None)
        if inspect.isroutine(member) and name not in options and not isinstance(member, functools.cached_property):
            returned += _classes_returned(member)
            lines.append(f"    .{name}{_signature(member)}")
        else:
            attributes.append(name)
            if getter := getattr(member, "fget", None) or getattr(member, "func", None):
                returned += _classes_returned(getter)
    return lines + [f"    attributes: {' '.join(attributes)}"] * bool(attributes)


def _signature(function):
    bare = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    return re.sub(r"<function (\w+) at \w+>", r"\1", str(inspect.Signature(bare)))


def _classes_returned(function):
    """quantgen's classes in a return annotation, which may name one that is imported for type checkers only."""
    module = inspect.getmodule(inspect.unwrap(function))
    imports = [node for node in ast.walk(_parsed(module)) if isinstance(node, ast.ImportFrom)]
    homes = {each.name: node.module for node in imports for each in node.names if node.module.startswith("quantgen")}
    names = re.findall(r"\b[A-Z]\w+", str(inspect.signature(function).return_annotation))
    found = [getattr(importlib.import_module(homes[name]) if name in homes else module, name, None) for name in names]
    return [kind for kind in found if inspect.isclass(kind) and kind.__module__.startswith("quantgen")]


@functools.cache
def _parsed(module):
    return ast.parse(inspect.getsource(module))


def _commands():
    for name, command in sorted(typer.main.get_command(app).commands.items()):
        yield f"quantgen {name}"
        for each in command.params:
            default = "required" if each.required else repr(each.default)
            yield f"    {' '.join(each.opts + each.secondary_opts)}: {default}"


if __name__ == "__main__":
    PINNED.write_text("\n".join(describe()) + "\n")
