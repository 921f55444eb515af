"""Checking Python that cannot be run against the library's names and signatures."""

import ast
import importlib
import inspect

import quantgen as qg


def check_calls(source):
    """Raise if the source uses a name that the library lacks, or arguments that it would refuse."""
    nodes, names = list(ast.walk(ast.parse(source))), {"qg": qg}
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "quantgen":
            module = importlib.import_module(node.module)
            names |= {alias.asname or alias.name: getattr(module, alias.name) for alias in node.names}
    for node in nodes:
        _resolve(node, names)
        if isinstance(node, ast.Call) and (callee := _resolve(node.func, names)) is not None:
            on_instance = isinstance(node.func, ast.Attribute) and isinstance(node.func.value, ast.Call)
            keywords = {keyword.arg: None for keyword in node.keywords if keyword.arg}
            inspect.signature(callee).bind_partial(*[None] * (on_instance + len(node.args)), **keywords)


def _resolve(node, names):
    """The library's object that an expression names, or None. A class stands for its instances."""
    match node:
        case ast.Name(name):
            return names.get(name)
        case ast.Attribute(value, name) if (owner := _resolve(value, names)) is not None:
            return None if name in getattr(owner, "__dataclass_fields__", ()) else _unless_property(owner, name)
        case ast.Call(function) if inspect.isclass(made := _resolve(function, names)):
            return made
    return None


def _unless_property(owner, name):
    member = getattr(owner, name)
    return member if callable(member) or inspect.ismodule(member) else None
