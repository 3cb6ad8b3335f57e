"""JAX's callbacks as custom calls of one host function, which finds each by a number."""

import ctypes
import dataclasses
import functools
import itertools
import traceback
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from tenon import _library
from tenon._library import ErrorCode, api, text

_TARGET = "tenon_python_callback"

_DTYPE_KINDS = {"bool": "bool", "bf": "bfloat", "f": "float", "i": "int", "u": "uint"}


@functools.cache
def _numpy_dtype(dtype: int) -> Any:
    name = text(api().tn_dtype_name(dtype))
    kind = name.rstrip("0123456789")
    return np.dtype(_DTYPE_KINDS[kind] + name[len(kind) :])


def _view(array: _library.CHostArray) -> Any:
    memory = (ctypes.c_char * array.bytes).from_address(array.data)
    return np.frombuffer(memory, _numpy_dtype(array.dtype)).reshape(array.shape[: array.rank])


@dataclasses.dataclass(eq=False)
class _Callback:
    function: Callable[..., Sequence[Any]]

    def __call__(self, call: _library.CHostCall) -> None:
        values = self.function(*(_view(x).copy() for x in call.operands[: call.operand_count]))
        if len(values) != call.result_count:
            raise ValueError(f"it returned {len(values)} arrays, not {call.result_count}")
        for i, value in enumerate(map(np.asarray, values)):
            result = _view(call.results[i])
            if value.dtype == jax.dtypes.float0:
                continue
            dtype = jax.dtypes.canonicalize_dtype(value.dtype)
            if (dtype, value.shape) != (result.dtype, result.shape):
                raise ValueError(
                    f"its result {i} is {dtype}{list(value.shape)}, "
                    f"but was declared as {result.dtype}{list(result.shape)}"
                )
            result[...] = value


# The lowered program and its executable keep a callback alive.
_callbacks: weakref.WeakValueDictionary[int, _Callback] = weakref.WeakValueDictionary()
_numbers = itertools.count()


@_library.HostFunction
def _run_callback(call: Any, _: object) -> Any:
    try:
        _callbacks[int(call.contents.config)](call.contents)
    except BaseException:
        message = f"a host callback failed:\n{traceback.format_exc()}"
        return api().tn_status_new(ErrorCode.DATA_ERROR, b"%s", message.encode(errors="replace"))
    return None


def register() -> None:
    api().tn_register_host_function(_TARGET.encode(), _run_callback, None)


def emit(
    context: Any, function: Callable[..., Sequence[Any]], operands: Sequence[Any]
) -> tuple[Sequence[Any], object]:
    """Lowers a call. Gives its results, and an object that must live as long as the program.

    The call needs no token, since Tenon makes host calls in the order of the program.
    """
    number = next(_numbers)
    _callbacks[number] = callback = _Callback(function)
    rule = jax.ffi.ffi_lowering(
        _TARGET, has_side_effect=True, api_version=2, backend_config=str(number)
    )
    return rule(context, *operands), callback
