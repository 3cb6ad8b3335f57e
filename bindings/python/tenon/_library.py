"""The C API through ctypes. A call releases the interpreter's lock."""

import ctypes
import enum
import functools
import weakref
from collections.abc import Sequence
from ctypes import (
    POINTER,
    c_bool,
    c_char,
    c_char_p,
    c_double,
    c_int32,
    c_int64,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
)
from typing import Any, NoReturn, TypeVar

from tenon._paths import library_path


class ErrorCode(enum.IntEnum):
    INVALID = 1
    UNSUPPORTED = 2
    OUT_OF_MEMORY = 3
    DEVICE_LOST = 4
    UNAVAILABLE = 5
    DATA_ERROR = 6
    IO_ERROR = 7
    INTERNAL = 8


class Error(RuntimeError):
    """A failure that Tenon reports."""

    def __init__(self, message: str, code: ErrorCode = ErrorCode.INTERNAL) -> None:
        super().__init__(message)
        self.code = code


class CDeviceInfo(ctypes.Structure):
    _fields_ = [
        ("size", c_uint32),
        ("rank", c_int32),
        ("name", c_char * 128),
        ("driver", c_char * 128),
        ("uuid", c_char * 48),
        ("dtypes", c_uint64),
        ("flags", c_uint64),
        ("alignment", c_uint64),
        ("largest_allocation", c_uint64),
        ("memory_bytes", c_uint64),
    ]


class CListing(ctypes.Structure):
    _fields_ = [
        ("size", c_uint32),
        ("index", c_int32),
        ("name", c_char_p),
        ("path", c_char_p),
        ("info", POINTER(CDeviceInfo)),
        ("reason", c_char_p),
    ]


class CDeviceStats(ctypes.Structure):
    _fields_ = [
        ("size", c_uint32),
        ("allocated_bytes", c_uint64),
        ("peak_bytes", c_uint64),
        ("programs_compiled", c_uint64),
        ("kernels_compiled", c_uint64),
        ("fallbacks", c_uint64),
    ]


class CReport(ctypes.Structure):
    _fields_ = [
        ("size", c_uint32),
        ("at_upper_bounds", c_bool),
        ("peak_bytes", c_uint64),
        ("weight_bytes", c_uint64),
        ("optimizer_bytes", c_uint64),
        ("activation_bytes", c_uint64),
        ("other_bytes", c_uint64),
        ("flops", c_double),
        ("bytes_moved", c_double),
        ("kernels", c_uint64),
        ("decomposed_ops", c_uint64),
        ("fallback_kernels", c_uint64),
    ]


class CDlpackOptions(ctypes.Structure):
    _fields_ = [("size", c_uint32), ("copy", c_int32)]


class CHostArray(ctypes.Structure):
    _fields_ = [
        ("dtype", c_int32),
        ("rank", c_int32),
        ("shape", POINTER(c_int64)),
        ("data", c_void_p),
        ("bytes", c_size_t),
    ]


class CHostCall(ctypes.Structure):
    _fields_ = [
        ("size", c_uint32),
        ("config", c_char_p),
        ("operands", POINTER(CHostArray)),
        ("operand_count", c_size_t),
        ("results", POINTER(CHostArray)),
        ("result_count", c_size_t),
    ]


BackendVisitor = ctypes.CFUNCTYPE(None, POINTER(CListing), c_void_p)
HostFunction = ctypes.CFUNCTYPE(c_void_p, POINTER(CHostCall), c_void_p)

# Stands for a tn_status as a function's result. An error is raised.
_STATUS = object()
_POINTER = c_void_p
_SHAPE = POINTER(c_int64)

# Each function's result, and then its parameters.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "tn_version": (c_char_p,),
    "tn_status_code": (c_int32, _POINTER),
    "tn_status_message": (c_char_p, _POINTER),
    "tn_status_free": (None, _POINTER),
    "tn_status_new": (_POINTER, c_int32, c_char_p),
    "tn_dtype_name": (c_char_p, c_int32),
    "tn_dtype_parse": (c_int32, c_char_p),
    "tn_list_backends": (_STATUS, _POINTER, BackendVisitor, _POINTER),
    "tn_device_open": (_STATUS, c_char_p, _POINTER, _POINTER),
    "tn_device_retain": (_POINTER, _POINTER),
    "tn_device_release": (None, _POINTER),
    "tn_device_name": (c_char_p, _POINTER),
    "tn_device_describe": (POINTER(CDeviceInfo), _POINTER),
    "tn_device_wait": (_STATUS, _POINTER),
    "tn_device_get_stats": (None, _POINTER, _POINTER),
    "tn_tensor_new": (_STATUS, _POINTER, c_int32, _SHAPE, c_size_t, _POINTER, _POINTER),
    "tn_tensor_release": (None, _POINTER),
    "tn_tensor_device": (_POINTER, _POINTER),
    "tn_tensor_dtype": (c_int32, _POINTER),
    "tn_tensor_rank": (c_size_t, _POINTER),
    "tn_tensor_shape": (_SHAPE, _POINTER),
    "tn_tensor_bytes": (c_size_t, _POINTER),
    "tn_tensor_read": (_STATUS, _POINTER, _POINTER, c_size_t),
    "tn_dlpack_import": (_STATUS, _POINTER, _POINTER, _POINTER, _POINTER),
    "tn_dlpack_import_legacy": (_STATUS, _POINTER, _POINTER, _POINTER, _POINTER),
    "tn_dlpack_export": (_STATUS, _POINTER, _POINTER, _POINTER),
    "tn_dlpack_export_legacy": (_STATUS, _POINTER, _POINTER, _POINTER),
    "tn_module_parse": (_STATUS, c_char_p, c_char_p, c_size_t, _POINTER),
    "tn_module_load": (_STATUS, c_char_p, _POINTER),
    "tn_module_free": (None, _POINTER),
    "tn_module_argument_count": (c_size_t, _POINTER),
    "tn_module_result_count": (c_size_t, _POINTER),
    "tn_module_argument_dtype": (c_int32, _POINTER, c_size_t),
    "tn_module_argument_rank": (c_size_t, _POINTER, c_size_t),
    "tn_module_argument_shape": (_SHAPE, _POINTER, c_size_t),
    "tn_module_call": (None, _POINTER, _POINTER, _POINTER, c_size_t, _POINTER, c_size_t),
    "tn_graph_new": (_POINTER,),
    "tn_graph_free": (None, _POINTER),
    "tn_input": (_POINTER, _POINTER, c_char_p, c_int32, _SHAPE, c_size_t),
    "tn_variable": (_POINTER, _POINTER, c_char_p, _POINTER),
    "tn_eval": (_STATUS, _POINTER, _POINTER, _POINTER),
    "tn_compile_graph": (_STATUS, _POINTER, _POINTER, _POINTER, c_size_t, _POINTER, _POINTER),
    "tn_program_free": (None, _POINTER),
    "tn_program_report": (_STATUS, _POINTER, _POINTER),
    "tn_run": (_STATUS, _POINTER, _POINTER, _POINTER),
    "tn_register_host_function": (_STATUS, c_char_p, HostFunction, _POINTER),
}


def text(raw: bytes) -> str:
    return raw.decode(errors="replace")


def _raise_if_failed(status: Any, *_: object) -> None:
    if status:
        error = Error(
            text(api().tn_status_message(status)), ErrorCode(api().tn_status_code(status))
        )
        api().tn_status_free(status)
        raise error


@functools.cache
def api() -> ctypes.CDLL:
    """The library, which is loaded on first use."""
    library = ctypes.CDLL(str(library_path("libtenon.so.0")))
    for name, (result, *parameters) in _SIGNATURES.items():
        function = getattr(library, name)
        function.argtypes = parameters
        function.restype = _POINTER if result is _STATUS else result
        if result is _STATUS:
            function.errcheck = _raise_if_failed
    return library


def version() -> str:
    return text(api().tn_version())


def make(function: Any, *arguments: object) -> int:
    """Calls a function whose last parameter receives a new object, and returns that."""
    made = c_void_p()
    function(*arguments, ctypes.byref(made))
    assert made.value is not None
    return made.value


Struct = TypeVar("Struct", bound=ctypes.Structure)


def sized(kind: type[Struct], **fields: int) -> Struct:
    return kind(size=ctypes.sizeof(kind), **fields)


def pointers(items: Sequence[int | None]) -> ctypes.Array[c_void_p]:
    return (c_void_p * len(items))(*items)


def shape_arguments(shape: Sequence[int]) -> tuple[ctypes.Array[c_int64], int]:
    return (c_int64 * len(shape))(*shape), len(shape)


class Owner:
    """Holds one reference to an object of the library."""

    def __init__(self, handle: int, release: Any) -> None:
        self._handle = handle
        # At exit the object stays, because another thread or a later handler may still use it.
        weakref.finalize(self, release, handle).atexit = False

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a tenon.{type(self).__name__} cannot be copied or pickled")
