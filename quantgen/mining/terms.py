"""A program as one expression, which a search without a model can take apart."""

import ast
import functools
import textwrap
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

from quantgen.alpha.formula.operators import ALIASES, OPERATORS

Path: TypeAlias = tuple[int, ...]
NUMBER, FIELD, SIGN = "number", "field", "sign"
_SIGNS: Mapping[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**", ast.BitAnd: "&", ast.BitOr: "|",
    ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!=", ast.And: "and", ast.Or: "or",
}  # fmt: skip


class Term(NamedTuple):
    """`form` with a `{}` for each of its `parts`, which has `size` terms in all, its own included.

    `kind` is FIELD, NUMBER, SIGN or an operator's name; for an operator's constant it is "window", "lag" and so on.
    """

    kind: str
    form: str
    parts: tuple["Term", ...] = ()
    size: int = 1

    @classmethod
    def of(cls, kind: str, form: str, *parts: "Term") -> "Term":
        """With its size counted."""
        return cls(kind, form, parts, 1 + sum(part.size for part in parts))

    @classmethod
    def call(cls, operator: str, *parts: "Term") -> "Term":
        """An operator on these arguments."""
        return cls.of(operator, f"{operator}({', '.join(['{}'] * len(parts))})", *parts)

    def __str__(self) -> str:
        return self.form.format(*self.parts) if self.parts else self.form

    def walk(self, path: Path = ()) -> Iterator[tuple[Path, "Term"]]:
        """Itself and everything under it, each with the way there."""
        yield path, self
        for position, part in enumerate(self.parts):
            yield from part.walk((*path, position))

    def with_term(self, path: Path, new: "Term") -> "Term":
        """A copy with `new` at the end of `path`."""
        if not path:
            return new
        parts = list(self.parts)
        parts[path[0]] = parts[path[0]].with_term(path[1:], new)
        return Term.of(self.kind, self.form, *parts)


@functools.lru_cache(maxsize=1024)
def read_term(program: str, kept: tuple[str, ...] = ()) -> Term:
    """A program that parses, with its named lines written in, but for the names that are `kept`.

    Lines are shared and not copied, so look at `size` before you write it out.
    """
    names: dict[str, Term] = {}
    for line in ast.parse(textwrap.dedent(program).strip()).body:
        assert isinstance(line, ast.Assign | ast.Expr)
        term = _term(line.value, names)
        if isinstance(line, ast.Assign) and (name := ast.unparse(line.targets[0])) not in kept:
            names[name] = term
    return term


def _term(node: ast.expr, names: Mapping[str, Term], role: str = "series") -> Term:
    def joined(signs: list[type], operands: list[ast.expr]) -> Term:
        form = "".join(f" {_SIGNS[sign]} {{}}" for sign in signs)
        return Term.of(SIGN, f"({{}}{form})", *(_term(each, names) for each in operands))

    match node:
        case ast.Name(id=name):
            return names.get(name) or Term(FIELD, name)
        case ast.Constant():
            return Term(NUMBER if role == "series" else role, ast.unparse(node))
        case ast.Call(func=ast.Name(id=name)) if name != FIELD:
            operator = OPERATORS[ALIASES.get(name.lower(), name.lower())]
            roles = {each.name: each.kind for each in operator.parameters}
            kinds = [*roles.values(), *["series"] * len(node.args)]
            parts = [_term(each, names, kind) for each, kind in zip(node.args, kinds, strict=False)]
            parts += [_term(each.value, names, roles[str(each.arg)]) for each in node.keywords]
            slots = ["{}"] * len(node.args) + [f"{each.arg}={{}}" for each in node.keywords]
            return Term.of(operator.name, f"{operator.name}({', '.join(slots)})", *parts)
        case ast.BinOp():
            return joined([type(node.op)], [node.left, node.right])
        case ast.Compare():
            return joined([type(sign) for sign in node.ops], [node.left, *node.comparators])
        case ast.BoolOp():
            return joined([type(node.op)] * (len(node.values) - 1), node.values)
        case ast.UnaryOp():
            sign = {ast.USub: "-", ast.UAdd: "+"}.get(type(node.op), "not ")
            return Term.of(SIGN, f"({sign}{{}})", _term(node.operand, names))
        case ast.IfExp():
            return Term.call("where", *(_term(each, names) for each in (node.test, node.body, node.orelse)))
    return Term(FIELD, ast.unparse(node))
