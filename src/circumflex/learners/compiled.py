"""The one way in which kernels are compiled and kept. With `compiler`, it knows numba's insides."""

import contextlib
import functools
import gc
import hashlib
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import caching, cgutils, event, serialize
from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros
from numba.extending import intrinsic

from circumflex.core.running import compiling
from circumflex.learners.compiler import KernelCompiler

__all__ = [
    "AHEAD",
    "inlined_kernel",
    "inner_kernel",
    "kernel",
    "kernel_with",
    "leading_zeros",
    "prefetch",
    "trailing_zeros",
    "whole",
]

#: How many rows ahead a loop asks for with `prefetch`.
AHEAD = 24

#: In a kernel, `int`. numba compiles that one anew for every type and every kind of kernel.
whole = cast(Callable[[Any], int], np.int64)

_LEARNERS = Path(__file__).parent

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel_with(
    *, allocates: bool = True, inner: bool = False, **options: Any
) -> Callable[[Function], Function]:
    """`kernel`, with more of numba's options, such as `inline="always"`.

    One that `allocates` no array is spared the counting of references, and compiles sooner. An
    `inner` one is called by kernels alone, and becomes machine code only as a part of them.
    """
    settings = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options}
    settings |= {"no_cpython_wrapper": True} if inner else {}
    settings |= {} if allocates else {"_nrt": False}

    def compile_lazily(function: Function) -> Function:
        compiled = numba.njit(pipeline_class=KernelCompiler, **settings)(function)
        # Otherwise a kernel that is passed a constant is compiled once for it and once in general.
        typed = compiled.get_call_template
        compiled.get_call_template = lambda kinds, named: typed(
            tuple(map(numba.types.unliteral, kinds)), named
        )
        if not inner:
            # numba raises this where neither the install nor the user's cache can be written.
            with contextlib.suppress(RuntimeError):
                compiled._cache = _Cache(function)
        return cast(Function, compiled)

    return compile_lazily


def kernel(function: Function) -> Function:
    """Compile `function` on first use, cache it on disk, and run it without the GIL.

    Call it with one dtype, order and writability per argument, or it compiles again.
    """
    return kernel_with()(function)


#: For the parts of a kernel: one that it calls, and one that is written into each of its callers.
inner_kernel = kernel_with(allocates=False, inner=True)
inlined_kernel = kernel_with(allocates=False, inner=True, forceinline=True)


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


def kernel_sources(folder: Path = _LEARNERS) -> list[Path]:
    """The files from which machine code is made: those that import this one, and the tools."""
    files = [path for path in folder.rglob("*.py") if __name__.encode() in path.read_bytes()]
    return sorted({*files, *(folder / name for name in ("compiled.py", "compiler.py", "lanes.py"))})


@functools.cache
def _sources_stamp(folder: Path) -> str:
    """numba watches only a kernel's own file, though its code holds that of all that it calls."""
    content = b"".join(path.read_bytes() for path in kernel_sources(folder))
    return hashlib.sha256(content).hexdigest()


class _Cache(caching.FunctionCache):
    """numba's cache of one kernel, in files whose loss or damage costs only a compilation."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        source = (
            numba.__version__,
            self._impl.locator.get_source_stamp(),
            _sources_stamp(_LEARNERS),
        )
        self._cache_file = _CacheFiles(Path(self.cache_path, self._impl.filename_base), source)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(signature, compiled)


class _CacheFiles:
    """One file for each signature, which starts with a digest of its source and its content.

    numba's own files share an index, which two processes can leave pointing at the wrong code,
    and nothing checks that code before it runs.
    """

    def __init__(self, stem: Path, source: Any) -> None:
        self.stem, self.source = stem, repr(source).encode()

    def load(self, key: Any) -> Any:
        try:
            content = self._path(key).read_bytes()
        except OSError:
            return None
        digest, entry = content[:32], content[32:]
        if digest != self._digest(entry):
            return None
        kept_key, code = pickle.loads(entry)
        return code if kept_key == key else None

    def save(self, key: Any, code: Any) -> None:
        entry = serialize.dumps((key, code))
        self._path(key).write_bytes(self._digest(entry) + entry)

    def _path(self, key: Any) -> Path:
        return Path(f"{self.stem}.{hashlib.sha256(repr(key).encode()).hexdigest()[:12]}.nbc")

    def _digest(self, entry: bytes) -> bytes:
        return hashlib.sha256(self.source + entry).digest()


class _Compiling(event.Listener):
    """Stops the clock of time limits for the compiler, and says once what the wait is for."""

    def __init__(self) -> None:
        self.said = False
        # numba compiles in one thread at a time, and a kernel's callees within it.
        self.pauses: list[contextlib.ExitStack] = []

    def on_start(self, started: Any) -> None:
        self.pauses.append(contextlib.ExitStack())
        self.pauses[-1].enter_context(compiling())
        # Users' functions are announced too, and those that numba writes may have no module.
        if not (started.data["dispatcher"].py_func.__module__ or "").startswith("circumflex."):
            return
        if gc.isenabled():
            # The compiler makes millions of objects, and searching them for garbage slows it.
            gc.disable()
            self.pauses[-1].callback(gc.enable)
        if not self.said:
            self.said = True
            print("Compiling for this machine; later runs skip this.", file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        self.pauses.pop().close()


event.register("numba:compile", _Compiling())
