"""Instructions that numba does not offer. They exist only inside compiled code, and none checks bounds."""

import functools
from typing import Any

from llvmlite import ir
from numba import extending, types

SPAN = 64

# Untyped, since a caller passes one argument fewer than an intrinsic's definition takes.
_intrinsic: Any = extending.intrinsic

_BYTES = ir.VectorType(ir.IntType(8), SPAN)
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


def _load(kind: Any, context: Any, builder: Any, signature: Any, values: Any) -> Any:
    text = context.make_array(signature.args[0])(context, builder, values[0])
    return builder.load(builder.bitcast(builder.gep(text.data, [values[1]]), kind.as_pointer()), align=1)


@_intrinsic
def word_at(typing: Any, text: Any, start: Any) -> Any:
    """Eight bytes as one number, the first of them lowest."""
    return types.uint64(text, types.int64), functools.partial(_load, _INT64)


@_intrinsic
def matches(typing: Any, text: Any, start: Any, byte: Any) -> Any:
    """For each of `SPAN` bytes a bit, set where it is `byte`."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.insert_element(ir.Constant(_BYTES, None), values[2], _INT32(0))
        wanted = builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(_INT32, SPAN), None))
        equal = builder.icmp_unsigned("==", _load(_BYTES, context, builder, signature, values), wanted)
        return builder.bitcast(equal, _INT64)

    return types.uint64(text, types.int64, types.uint8), lower


@_intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    """The position of the lowest bit that is set, or 64."""
    return types.int64(types.uint64), lambda context, builder, _, values: builder.cttz(*values, ir.IntType(1)(0))


@_intrinsic
def count_bits(typing: Any, bits: Any) -> Any:
    """How many bits are set."""
    return types.int64(types.uint64), lambda context, builder, _, values: builder.ctpop(*values)


@_intrinsic
def multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded only once."""
    return types.float64(a, b, c), lambda context, builder, _, values: builder.fma(*values)
