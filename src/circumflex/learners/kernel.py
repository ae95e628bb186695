"""The one way in which kernels are compiled."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event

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
