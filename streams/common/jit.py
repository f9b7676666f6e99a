"""numba decorators and intrinsics.

Compiled functions release the GIL and use fast math, so they must not rely on infinities or NaN. Unpack arrays from
tuples before a loop: inside the loop, each access would update a reference count.
"""

from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

PREFETCH_DISTANCE = 16  # loop iterations between prefetching an element and reading it

_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_HELPER_OPTIONS: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}


def jit_entry[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls, and cache the machine code on disk."""
    return cast(Function, njit(cache=True, **_OPTIONS)(function))


def jit_helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only compiled code calls, which saves compiling its Python wrapper."""
    return cast(Function, njit(**_HELPER_OPTIONS)(function))


def _define_prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, int32 = ir.IntType(8).as_pointer(), ir.IntType(32)
        address = builder.gep(context.make_array(array)(context, builder, arguments[0]).data, [arguments[1]])
        function_type = ir.FunctionType(ir.VoidType(), [pointer, int32, int32, int32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], function_type)
        # The flags mean: read access, maximum locality, data cache.
        builder.call(function, [builder.bitcast(address, pointer), int32(0), int32(3), int32(1)])

    return types.void(array, types.intp), generate_code


prefetch: Any = intrinsic(_define_prefetch)
"""`prefetch(array, index)` starts loading `array.flat[index]` into the CPU cache. `index` may be out of bounds."""
