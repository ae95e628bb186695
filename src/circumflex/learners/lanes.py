"""Eight numbers that a kernel treats as one, so that the processor works on them side by side.

LLVM finds such work by itself only in long and plain loops. A processor with narrower registers
takes the lanes in several parts, with the same result. Arithmetic and comparisons go lane by lane,
and a single number beside lanes stands for eight of itself. Nothing here checks a bound.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

N_LANES = 8

_INDEX = ir.IntType(32)
# LLVM's names, for whole numbers and for floats.
_ARITHMETIC = {
    operator.add: ("add", "fadd"),
    operator.sub: ("sub", "fsub"),
    operator.mul: ("mul", "fmul"),
    operator.truediv: (None, "fdiv"),
    operator.and_: ("and_", None),
    operator.rshift: ("ashr", None),
}
_COMPARISONS = {operator.lt: "<", operator.le: "<=", operator.gt: ">"}


def whole_lanes(n_cells: int) -> int:
    """The next multiple of eight."""
    return N_LANES * -(-n_cells // N_LANES)


class Lanes(types.Type):
    """The type of eight int64, float64 or booleans."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        lane = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(lane, N_LANES))


def _common(*kinds: Any) -> Lanes:
    has_float = any(getattr(kind, "dtype", kind) == types.float64 for kind in kinds)
    return Lanes(types.float64 if has_float else types.int64)


def _converted(context: Any, builder: Any, value: Any, kind: Any, wanted: Lanes) -> Any:
    vector = context.get_value_type(wanted)
    if isinstance(kind, Lanes):
        return value if kind == wanted else builder.sitofp(value, vector)
    first = context.cast(builder, value, kind, wanted.dtype)
    first = builder.insert_element(vector(None), first, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, N_LANES)(None))


def _address(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    """That of the cell of a C-ordered array, which comes first, at a flat position."""
    cells = context.make_array(kinds[0])(context, builder, values[0]).data
    return builder.gep(cells, [context.cast(builder, values[1], kinds[1], types.int64)])


def _define(operation: Callable[..., Any]) -> None:
    @type_callable(operation)  # type: ignore[untyped-decorator]
    def typing(context: Any) -> Any:
        def result(left: Any, right: Any) -> Lanes | None:
            if not isinstance(left, Lanes):
                return None
            return Lanes(types.boolean) if operation in _COMPARISONS else _common(left, right)

        return result

    @lower_builtin(operation, Lanes, Lanes)  # type: ignore[untyped-decorator]
    @lower_builtin(operation, Lanes, types.Number)  # type: ignore[untyped-decorator]
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind, given = _common(*signature.args), zip(values, signature.args, strict=True)
        both = [_converted(context, builder, *each, kind) for each in given]
        is_float = kind.dtype == types.float64
        if operation in _COMPARISONS:
            compare = builder.fcmp_ordered if is_float else builder.icmp_signed
            return compare(_COMPARISONS[operation], *both)
        return getattr(builder, _ARITHMETIC[operation][is_float] or "")(*both)


for _operation in (*_ARITHMETIC, *_COMPARISONS):
    _define(_operation)


@intrinsic  # type: ignore[untyped-decorator]
def spread(typing: Any, number: Any) -> Any:
    """Eight of a number."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _converted(context, builder, values[0], number, signature.return_type)

    return _common(number)(number), generate


@intrinsic  # type: ignore[untyped-decorator]
def in_lane(typing: Any, lanes: Any, lane: Any) -> Any:
    """One of the eight."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_element(*values)

    return lanes.dtype(lanes, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def where(typing: Any, chosen: Any, first: Any, second: Any) -> Any:
    """`first` in the `chosen` lanes, and `second` in the others."""
    kind = _common(first, second)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = zip(values[1:], signature.args[1:], strict=True)
        return builder.select(values[0], *(_converted(context, builder, *g, kind) for g in given))

    return kind(chosen, first, second), generate


@intrinsic  # type: ignore[untyped-decorator]
def load(typing: Any, array: Any, position: Any) -> Any:
    """The eight cells from a flat `position` on."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(signature.return_type).as_pointer()
        address = _address(context, builder, signature.args, values)
        return builder.load(builder.bitcast(address, kind), align=8)

    return Lanes(array.dtype)(array, position), generate


@intrinsic  # type: ignore[untyped-decorator]
def store(typing: Any, array: Any, position: Any, lanes: Any) -> Any:
    """Write the eight cells from a flat `position` on."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature.args, values)
        builder.store(values[2], builder.bitcast(address, values[2].type.as_pointer()), align=8)

    return types.void(array, position, Lanes(array.dtype)), generate


@intrinsic  # type: ignore[untyped-decorator]
def gather(typing: Any, array: Any, position: Any, steps: Any) -> Any:
    """The cells that lie so many `steps` past a flat `position`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature.args, values)
        lanes = context.get_value_type(signature.return_type)(None)
        for lane in map(_INDEX, range(N_LANES)):
            cell = builder.load(builder.gep(address, [builder.extract_element(values[2], lane)]))
            lanes = builder.insert_element(lanes, cell, lane)
        return lanes

    return Lanes(array.dtype)(array, position, steps), generate


@intrinsic  # type: ignore[untyped-decorator]
def add_pair(typing: Any, table: Any, line: Any, first: Any, second: Any) -> Any:
    """Add to both cells of a `line` of an int64 table with two columns."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        cells = context.make_array(table)(context, builder, values[0]).data
        kind = ir.VectorType(ir.IntType(64), 2)
        offset = context.cast(builder, values[1], line, types.int64)
        address, pair = builder.gep(builder.bitcast(cells, kind.as_pointer()), [offset]), kind(None)
        for lane, value in enumerate(values[2:]):
            pair = builder.insert_element(pair, value, _INDEX(lane))
        builder.store(builder.add(builder.load(address, align=8), pair), address, align=8)

    return types.void(table, line, types.int64, types.int64), generate
