"""Eight symbols as one number, for kernels that walk down time.

A `Lanes` value is an LLVM vector of doubles that takes Python's arithmetic and comparisons, with plain numbers
broadcast. A kernel is then the loop that one would write for a single series, with its state in registers, and it is
as quick per bar on one symbol as on eight. LLVM splits the vector into whatever the processor has.

These functions exist only inside compiled code, and none checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

WIDTH = 8
CACHE_LINE = 64
TILE_ROWS, TILE_COLUMNS = 8, 4

# Untyped, since a caller passes one argument fewer than an intrinsic's definition takes.
intrinsic: Any = extending.intrinsic

_DOUBLES = ir.VectorType(ir.DoubleType(), WIDTH)
_FLAGS = ir.VectorType(ir.IntType(1), WIDTH)
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_TWO_LINES = _INT64(2 * CACHE_LINE)
_NAN = ir.Constant(_DOUBLES, [np.nan] * WIDTH)


class Lanes(types.Type):
    """Numba's type for `WIDTH` doubles."""


class Mask(types.Type):
    """Numba's type for a comparison of lanes."""


_LANES, _MASK = Lanes("Lanes"), Mask("Mask")
register_model(Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _DOUBLES))
register_model(Mask)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLAGS))


def scratch(slots: int) -> np.ndarray:
    """Working memory for `get` and `put`. Called from Python. The spare slot lets them align to a cache line."""
    return np.empty((slots + 1) * WIDTH)


def _broadcast(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.Constant(ir.VectorType(value.type, WIDTH), None), value, _INT32(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(_INT32, WIDTH), None))


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Adapt `emit(builder, *vectors)` to numba, broadcasting the arguments that are plain numbers."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vectors = [
            value if kind in (_LANES, _MASK) else _broadcast(builder, context.cast(builder, value, kind, types.float64))
            for value, kind in zip(values, signature.args, strict=True)
        ]
        return emit(builder, *vectors)

    return lower


def _overload(symbol: Any, operand: Any, result: Any, emit: Callable[..., Any]) -> None:
    type_callable(symbol)(lambda context: lambda a, b: result if operand in (a, b) else None)
    own = type(operand)
    for pair in [(own, own), (own, types.Number), (types.Number, own)]:
        lower_builtin(symbol, *pair)(_lowering(emit))


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(sign, a, b)  # false wherever a side is NaN


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _symbol in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        _overload(_symbol, _LANES, _LANES, getattr(ir.IRBuilder, _instruction))
for _name, _sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _overload(getattr(operator, _name), _LANES, _MASK, _comparison(_sign))
_overload(operator.and_, _MASK, _MASK, ir.IRBuilder.and_)
_overload(operator.or_, _MASK, _MASK, ir.IRBuilder.or_)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _math(name: str) -> Callable[..., Any]:
    return lambda builder, x: _call(builder, f"llvm.{name}.v{WIDTH}f64", _DOUBLES, x)


def _is_finite(builder: Any, x: Any) -> Any:
    return builder.fcmp_ordered("<", _math("fabs")(builder, x), ir.Constant(_DOUBLES, [np.inf] * WIDTH))


def _unary(result: Any, emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda typing, x: (result(x), _lowering(emit)))


def _chooser(sign: str) -> Any:
    lower = _lowering(lambda builder, a, b: builder.select(builder.fcmp_ordered(sign, a, b), a, b))
    return intrinsic(lambda typing, a, b: (_LANES(a, b), lower))


splat = _unary(_LANES, lambda builder, x: x)
known = _unary(_MASK, _is_finite)
absolute, floor, sqrt = (_unary(_LANES, _math(name)) for name in ("fabs", "floor", "sqrt"))
least, greatest = _chooser("<"), _chooser(">")  # each gives its second argument where either is NaN


@intrinsic
def where(typing: Any, mask: Any, a: Any, b: Any) -> Any:
    """`a` in the lanes where `mask` holds, else `b`."""
    return _LANES(mask, a, b), _lowering(ir.IRBuilder.select)


@intrinsic
def any_of(typing: Any, mask: Any) -> Any:
    """Whether the mask holds in any lane."""
    bits = ir.IntType(WIDTH)
    return types.boolean(mask), _lowering(
        lambda builder, x: builder.icmp_unsigned("!=", builder.bitcast(x, bits), bits(0))
    )


@intrinsic
def total(typing: Any, lanes: Any) -> Any:
    """The sum of the lanes."""

    def add(builder: Any, x: Any) -> Any:
        return _call(builder, f"llvm.vector.reduce.fadd.v{WIDTH}f64", _DOUBLES.element, _DOUBLES.element(0.0), x)

    return types.float64(lanes), _lowering(add)


def _cell(context: Any, builder: Any, signature: Any, values: Any) -> tuple[Any, Any]:
    """For arguments (array, row, column): the address, and how many cells the row has from there."""
    array = context.make_array(signature.args[0])(context, builder, values[0])
    row, column = (context.cast(builder, values[k], signature.args[k], types.int64) for k in (1, 2))
    width = builder.extract_value(array.shape, 1)
    address = builder.gep(array.data, [builder.add(builder.mul(row, width), column)])
    # Walking down a column defeats the processor's own prefetching, so fetch what a later group of symbols needs.
    prefetch(builder, address)
    return address, builder.sub(width, column)


def prefetch(builder: Any, address: Any, offset: Any = _TWO_LINES) -> None:
    """Emit a request for the memory `offset` bytes past an address. It is a hint, and cannot fault."""
    ahead = builder.gep(builder.bitcast(address, cgutils.voidptr_t), [offset])
    for_reading, to_keep, as_data = _INT32(0), _INT32(3), _INT32(1)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), ahead, for_reading, to_keep, as_data)


def _first_lanes(builder: Any, count: Any) -> Any:
    numbers = ir.Constant(ir.VectorType(_INT64, WIDTH), list(range(WIDTH)))
    return builder.icmp_signed("<", numbers, _broadcast(builder, count))


def _read(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    address, left = _cell(context, builder, signature, values)
    source, loaded = builder.bitcast(address, _DOUBLES.as_pointer()), cgutils.alloca_once(builder, _DOUBLES)
    with builder.if_else(builder.icmp_signed(">=", left, _INT64(WIDTH)), likely=True) as (whole, part):
        with whole:
            builder.store(builder.load(source, align=8), loaded)
        with part:
            masked = (source, _INT32(8), _first_lanes(builder, left), _NAN)
            builder.store(_call(builder, f"llvm.masked.load.v{WIDTH}f64.p0", _DOUBLES, *masked), loaded)
    return builder.load(loaded)


@intrinsic
def load_raw(typing: Any, array: Any, row: Any, column: Any) -> Any:
    """`array[row, column : column + WIDTH]` of a C-ordered array. Cells past the row's end are NaN."""
    return (_LANES(array, row, column), _read) if array.layout == "C" and array.dtype == types.float64 else None


@intrinsic
def load(typing: Any, array: Any, row: Any, column: Any) -> Any:
    """The same, with NaN for infinities."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        x = _read(context, builder, signature, values)
        return builder.select(_is_finite(builder, x), x, _NAN)

    return (_LANES(array, row, column), lower) if array.layout == "C" and array.dtype == types.float64 else None


@intrinsic
def store(typing: Any, array: Any, row: Any, column: Any, lanes: Any) -> Any:
    """The inverse of `load`: infinities are written as NaN, and nothing is written past the row's end."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address, left = _cell(context, builder, signature, values)
        target = builder.bitcast(address, _DOUBLES.as_pointer())
        x = builder.select(_is_finite(builder, values[3]), values[3], _NAN)
        # Masked stores are slow on many processors, so the two common cases avoid them.
        with builder.if_else(builder.icmp_signed(">=", left, _INT64(WIDTH)), likely=True) as (whole, part):
            with whole:
                builder.store(x, target, align=8)
            with part, builder.if_else(builder.icmp_signed("==", left, _INT64(1))) as (one, several):
                with one:
                    builder.store(builder.extract_element(x, _INT32(0)), address)
                with several:
                    inside = _first_lanes(builder, left)
                    _call(builder, f"llvm.masked.store.v{WIDTH}f64.p0", ir.VoidType(), x, target, _INT32(8), inside)

    fits = array.layout == "C" and array.dtype == types.float64 and array.mutable
    return (types.none(array, row, column, _LANES), lower) if fits else None


def _slots(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    start = builder.ptrtoint(context.make_array(signature.args[0])(context, builder, values[0]).data, _INT64)
    aligned = builder.and_(builder.add(start, _INT64(8 * WIDTH - 1)), _INT64(-8 * WIDTH))
    return builder.inttoptr(aligned, _DOUBLES.as_pointer())


@intrinsic
def get(typing: Any, memory: Any, slot: Any) -> Any:
    """Read a slot of `scratch` memory."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(builder.gep(_slots(context, builder, signature, values), [values[1]]))

    return _LANES(memory, types.int64), lower


@intrinsic
def put(typing: Any, memory: Any, slot: Any, lanes: Any) -> Any:
    """Write a slot of `scratch` memory."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], builder.gep(_slots(context, builder, signature, values), [values[1]]))

    return types.none(memory, types.int64, _LANES), lower


@intrinsic
def pick(typing: Any, memory: Any, slots: Any) -> Any:
    """Read each lane from its own slot of `scratch` memory."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = _slots(context, builder, signature, values)
        numbers = builder.fptosi(values[1], ir.VectorType(_INT32, WIDTH))
        picked = _NAN
        for lane in map(_INT32, range(WIDTH)):
            slot = builder.bitcast(
                builder.gep(first, [builder.extract_element(numbers, lane)]), _DOUBLES.element.as_pointer()
            )
            picked = builder.insert_element(picked, builder.load(builder.gep(slot, [lane])), lane)
        return picked

    return _LANES(memory, _LANES), lower


@intrinsic
def transpose_tile(typing: Any, out: Any, source: Any, row: Any, column: Any) -> Any:
    """Fill `TILE_ROWS` x `TILE_COLUMNS` cells of `out`, from (row, column) on, from its C-ordered transpose."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def cells(argument: int, major: Any, offset: int, minor: Any, count: int) -> Any:
            array = context.make_array(signature.args[argument])(context, builder, values[argument])
            start = builder.mul(builder.add(major, _INT64(offset)), builder.extract_value(array.shape, 1))
            kind = ir.VectorType(context.get_data_type(out.dtype), count)
            return builder.bitcast(builder.gep(array.data, [builder.add(start, minor)]), kind.as_pointer())

        def shuffle(first: Any, second: Any, places: range) -> Any:
            return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT32, len(places)), list(places)))

        runs = []
        for k in range(TILE_COLUMNS):
            address = cells(1, values[3], k, values[2], TILE_ROWS)
            prefetch(builder, address)
            runs.append(builder.load(address, align=1))
        halves = [shuffle(runs[k], runs[k + 1], range(2 * TILE_ROWS)) for k in (0, 2)]
        for k in range(TILE_ROWS):
            across = shuffle(halves[0], halves[1], range(k, TILE_ROWS * TILE_COLUMNS, TILE_ROWS))
            builder.store(across, cells(0, values[2], k, values[3], TILE_COLUMNS), align=1)

    fits = out.layout == source.layout == "C" and out.dtype == source.dtype
    return (types.none(out, source, types.int64, types.int64), lower) if fits else None
