"""The one way in which kernels are compiled."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import cgutils, event
from numba.extending import intrinsic

#: How many rows ahead a loop asks for with `prefetch`.
AHEAD = 24

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel_with(**options: Any) -> Callable[[Function], Function]:
    """`kernel`, with more of numba's options, such as `inline="always"`."""

    def compile_lazily(function: Function) -> Function:
        settings = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options}
        try:
            return cast(Function, numba.njit(cache=True, **settings)(function))
        except RuntimeError:
            # Neither the install nor the user's cache folder can be written to.
            return cast(Function, numba.njit(**settings)(function))

    return compile_lazily


def kernel(function: Function) -> Function:
    """Compile `function` on first use, cache it on disk, and run it without the GIL.

    Call it with one dtype, order and writability per argument, or it compiles again. numba
    watches only a kernel's own file for changes, so keep the kernels that it calls beside it.
    """
    return kernel_with()(function)


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(typing: Any, array: Any, position: Any) -> Any:
    """In a kernel, start to load the cell at a flat `position`. One out of bounds does no harm.

    Tables too large for the cache are read in an order that the processor cannot foresee.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        cells = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        offset = context.cast(builder, arguments[1], signature.args[1], numba.int64)
        address = builder.bitcast(builder.gep(cells, [offset]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        instruction = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        # A read, kept in every level of the cache, of data.
        builder.call(instruction, [address, *map(cgutils.int32_t, (0, 3, 1))])

    return numba.void(array, position), generate


class _CompileNotice(event.Listener):
    """Says once that the wait is for the compiler."""

    said = False

    def on_start(self, started: Any) -> None:
        module = started.data["dispatcher"].py_func.__module__
        if not self.said and module.startswith("circumflex."):
            self.said = True
            print("Compiling for this machine; later runs skip this.", file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
