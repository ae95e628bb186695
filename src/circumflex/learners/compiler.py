"""numba's pipeline for our kernels, without the work that it repeats or that they do not need.

It changes no answer, and touches no user's own compiling. Each part overrides a private hook of
numba's, so check it against each new release.
"""

import copy
import functools
import operator
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import codegen, compiler

# These serve closures and expressions of whole arrays, which would allocate.
_SPARED_PASSES = ("inline_closure_likes", "nopython_rewrites")


class KernelCompiler(compiler.Compiler):
    """Most of the saving is for kernels that allocate nothing, and so count no references."""

    def compile_extra(self, function: Any) -> Any:
        return _with_room(super().compile_extra, function)

    def define_pipelines(self) -> Any:
        state, pipelines = self.state, super().define_pipelines()
        typing = copy.copy(state.typingctx)
        typing.resolve_function_type = functools.partial(_resolve, state.typingctx)
        state.typingctx = state.targetctx.typing_context = typing
        if not state.flags.nrt:
            target = state.targetctx
            target.get_function = functools.partial(_lowering, target, target.get_function)
            kind = _InnerCode if state.flags.no_cpython_wrapper else _Code
            state.library = kind(target.codegen(), state.func_id.func_qualname)
            state.library.enable_object_caching()
            for each in pipelines:
                each.passes = [p for p in each.passes if p[0].name() not in _SPARED_PASSES]
        return pipelines


def _with_room(call: Callable[[Any], Any], argument: Any) -> Any:
    """CPython maps and unmaps memory at each call across the end of a block of frames, and the
    compiler makes millions of calls at great depth. A frame this large gets a block with room.
    """
    return call(argument)


_with_room.__code__ = _with_room.__code__.replace(co_stacksize=1 << 15)

_SIGNATURES: dict[Any, Any] = {}


def _resolve(typing: Any, function: Any, kinds: Any, named: Any) -> Any:
    """An operator's signature is remembered. numba would try dozens of rules at every use."""
    if getattr(getattr(function, "typing_key", function), "__module__", "") != "_operator":
        return typing.resolve_function_type(function, kinds, named)
    if (key := (function, *kinds)) not in _SIGNATURES:
        _SIGNATURES[key] = typing.resolve_function_type(function, kinds, named)
    return _SIGNATURES[key]


def _lowering(target: Any, usual: Any, function: Any, signature: Any, **more: Any) -> Any:
    """What writes the code of a call. For one cell of an array, ours is the shorter."""
    operation = getattr(function, "typing_key", function)
    if operation is operator.getitem or operation is operator.setitem:
        array, index = signature.args[:2]
        kinds = list(index) if isinstance(index, types.BaseTuple) else [index]
        is_plain = type(array) is types.Array and array.layout == "C" and array.ndim == len(kinds)
        is_plain = is_plain and isinstance(array.dtype, types.Number | types.Boolean)
        if is_plain and all(isinstance(kind, types.Integer) for kind in kinds):
            return functools.partial(_access_cell, target, signature.args, kinds)
    return usual(function, signature, **more)


def _access_cell(
    target: Any, given: Any, kinds: Any, builder: Any, values: Any, loc: Any = None
) -> Any:
    """Read the cell of an array at an index, or with a third value write it."""
    array, offset = target.data_model_manager[given[0]], None
    shape = array.get(builder, values[0], "shape")
    for axis, kind in enumerate(kinds):
        place = values[1] if given[1] is kind else builder.extract_value(values[1], axis)
        place = target.cast(builder, place, kind, types.intp)
        length = builder.extract_value(shape, axis)
        if kind.signed:
            from_end = builder.icmp_signed("<", place, place.type(0))
            place = builder.select(from_end, builder.add(place, length), place)
        offset = builder.add(builder.mul(offset, length), place) if axis else place
    address, dtype = builder.gep(array.get(builder, values[0], "data"), [offset]), given[0].dtype
    if len(given) == 2:
        return target.unpack_value(builder, dtype, address)
    return target.pack_value(
        builder, dtype, target.cast(builder, values[2], given[2], dtype), address
    )


class _Code(codegen.JITCodeLibrary):
    """A kernel's code, which LLVM optimises once, where numba would have it do so three times."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _InnerCode(_Code):
    """Code that is handed to its callers as it is, and gets no machine code of its own."""

    def _optimize_final_module(self) -> None:
        self._finalized = True
        # This keeps a copy for the callers.
        self._get_module_for_linking()
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"
