"""A Numba type for one number from each of eight rows, held in SIMD registers.

LLVM maps the vector onto whatever the CPU has. Its auto-vectoriser would not do as well here: it
cannot prove that the two halves of an amplitude pair never alias.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

type Lanes = Any

WIDTH = 8
# Without reference counting, passing arrays to a helper in a hot loop costs nothing.
helper = njit(
    error_model="numpy", forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False
)
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_LANES = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _get_vector_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    offset = builder.mul(arguments[1], arguments[1].type(WIDTH))
    return builder.bitcast(builder.gep(data, [offset]), _VECTOR.as_pointer())


@intrinsic
def load(_typing: Any, array: Any, _index: Any) -> Any:
    """The `index`th vector of a C-contiguous array, whatever its shape."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_get_vector_address(context, builder, signature, arguments), align=8, typ=_VECTOR)

    return _LANES(array, types.int64), generate


@intrinsic
def store(_typing: Any, array: Any, _index: Any, _value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _get_vector_address(context, builder, signature, arguments), align=8)

    return types.void(array, types.int64, _LANES), generate


@intrinsic
def splat(_typing: Any, _number: Any) -> Any:
    """The same number in every lane."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_VECTOR(ir.Undefined), arguments[0], cgutils.int32_t(0))
        return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, WIDTH)(None))

    return _LANES(types.float64), generate


@intrinsic
def _insert_lane(_typing: Any, _vector: Any, _lane: Any, _number: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.insert_element(arguments[0], arguments[2], arguments[1])

    return _LANES(_LANES, types.int64, types.float64), generate


@intrinsic
def _extract_lane(_typing: Any, _vector: Any, _lane: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.extract_element(*arguments)

    return types.float64(_LANES, types.int64), generate


@helper
def gather(rows: Any, tile: int, column: int) -> Lanes:
    """One column of a tile's rows. Lanes past the last row hold 0."""
    vector = splat(0.0)
    for lane in range(WIDTH):
        row = tile * WIDTH + lane
        vector = _insert_lane(vector, lane, rows[row, column] if row < len(rows) else 0.0)
    return vector


@helper
def scatter_add(rows: Any, tile: int, column: int, vector: Lanes) -> None:
    for lane in range(WIDTH):
        if tile * WIDTH + lane < len(rows):
            rows[tile * WIDTH + lane, column] += _extract_lane(vector, lane)


@intrinsic
def parity(_typing: Any, _bits: Any) -> Any:
    """1 if an odd number of bits is set, else 0."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.and_(builder.ctpop(arguments[0]), arguments[0].type(1))

    return types.int64(types.int64), generate


def _overload_operator(function: Callable[[Any, Any], Any], instruction: str) -> None:
    @intrinsic
    def apply(_typing: Any, _left: Any, _right: Any) -> Any:
        def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            # "contract" allows fused multiply-add and nothing else of fast-math.
            return getattr(builder, instruction)(*arguments, flags=("contract",))

        return _LANES(_LANES, _LANES), generate

    @overload(function)
    def select_implementation(left, right):  # type: ignore[no-untyped-def]  # Numba compares this signature with the lambda's.
        return (lambda left, right: apply(left, right)) if left == right == _LANES else None


_overload_operator(operator.add, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.mul, "fmul")
