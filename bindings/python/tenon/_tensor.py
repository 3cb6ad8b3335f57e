"""Tensors, which come from and go to other libraries through DLPack."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from typing import Any, Protocol

from tenon import _library
from tenon._device import Device
from tenon._library import Error, ErrorCode, api, text
from tenon._paths import library_path

HOST = (1, 0)  # as a DLPack device
_SWITCHES = {None: 0, True: 1, False: 2}


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...


class _LegacyHead(ctypes.Structure):
    """How a DLManagedTensor begins."""

    _fields_ = [("data", ctypes.c_void_p), ("device", ctypes.c_int32 * 2)]


@functools.cache
def _capsules() -> ctypes.PyDLL:
    library = ctypes.PyDLL(str(library_path("libtenon-python.so")))
    library.tenon_capsule_new.argtypes = [ctypes.c_void_p, ctypes.c_bool]
    library.tenon_capsule_new.restype = ctypes.py_object
    library.tenon_capsule_tensor.argtypes = [ctypes.py_object, ctypes.c_bool]
    library.tenon_capsule_tensor.restype = ctypes.c_void_p
    library.tenon_capsule_disown.argtypes = [ctypes.py_object, ctypes.c_bool]
    library.tenon_capsule_disown.restype = None
    return library


def _options(copy: bool | None) -> Any:
    return ctypes.byref(_library.sized(_library.CDlpackOptions, copy=_SWITCHES[copy]))


def parse_dtype(name: str) -> int:
    dtype: int = api().tn_dtype_parse(name.encode())
    if not dtype:
        raise Error(f'"{name}" is not an element type, such as "f32"', ErrorCode.INVALID)
    return dtype


class Tensor(_library.Owner):
    """A dense array on a device. It comes from `from_dlpack`, `Tensor.zeros` or a program."""

    def __init__(self, *, _handle: int) -> None:
        super().__init__(_handle, api().tn_tensor_release)

    @staticmethod
    def zeros(shape: Sequence[int], dtype: str, device: Device) -> Tensor:
        arguments = (device._handle, parse_dtype(dtype), *_library.shape_arguments(shape), None)
        return Tensor(_handle=_library.make(api().tn_tensor_new, *arguments))

    @property
    def device(self) -> Device:
        return Device._of(api().tn_tensor_device(self._handle))

    @property
    def dtype(self) -> str:
        """Such as "f32", "bf16", "i32" or "bool"."""
        return text(api().tn_dtype_name(api().tn_tensor_dtype(self._handle)))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(api().tn_tensor_shape(self._handle)[: api().tn_tensor_rank(self._handle)])

    def tobytes(self) -> bytes:
        """Waits for the elements, and gives them in row-major order."""
        elements = ctypes.create_string_buffer(api().tn_tensor_bytes(self._handle))
        api().tn_tensor_read(self._handle, elements, len(elements))
        return elements.raw

    def copy(self) -> Tensor:
        """A copy on the same device."""
        graph = api().tn_graph_new()
        try:
            original = api().tn_variable(graph, b"original", self._handle)
            device = api().tn_tensor_device(self._handle)
            return Tensor(_handle=_library.make(api().tn_eval, device, original))
        finally:
            api().tn_graph_free(graph)

    def __dlpack_device__(self) -> tuple[int, int]:
        """The host, if the backend shares no memory and so exports a copy there."""
        empty = Tensor.zeros([0], "f32", self.device)._export(False, None)
        kind, number = _LegacyHead.from_address(
            _capsules().tenon_capsule_tensor(empty, False)
        ).device
        return kind, number

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Waits for the device, so the tensor is ready on any stream."""
        is_versioned = max_version is not None and max_version[0] >= 1
        if dl_device is None or dl_device == self.__dlpack_device__():
            if copy and self.__dlpack_device__() != HOST:
                return self.copy()._export(is_versioned, None)
            return self._export(is_versioned, copy)
        if dl_device != HOST or copy is False:
            raise BufferError(f"{self} cannot be given to the DLPack device {dl_device} that way")
        return self._export(is_versioned, True)

    def _export(self, is_versioned: bool, copy: bool | None) -> Any:
        export = api().tn_dlpack_export if is_versioned else api().tn_dlpack_export_legacy
        try:
            managed = _library.make(export, self._handle, _options(copy))
        except Error as error:
            if error.code == ErrorCode.UNSUPPORTED:
                raise BufferError(str(error)) from None
            raise
        return _capsules().tenon_capsule_new(managed, is_versioned)

    def __repr__(self) -> str:
        return f"<tenon.Tensor {self.dtype}{list(self.shape)} on {self.device.name}>"


def _capsule_of(array: Any) -> Any:
    if not hasattr(array, "__dlpack__"):
        raise TypeError(f"a {type(array).__name__} is not an array with __dlpack__")
    try:
        return array.__dlpack__(max_version=(1, 0))
    except TypeError:  # the protocol's way to say that the library predates DLPack 1.0
        return array.__dlpack__()


def from_dlpack(array: SupportsDLPack, device: Device, *, copy: bool | None = None) -> Tensor:
    """A tensor with the elements of an array on that device or on the host.

    It shares the array's memory if it can. `copy=True` always copies, and with `copy=False` a copy
    is an error.
    """
    capsule = _capsule_of(array)
    for is_versioned in (True, False):
        managed = _capsules().tenon_capsule_tensor(capsule, is_versioned)
        if managed:
            take = api().tn_dlpack_import if is_versioned else api().tn_dlpack_import_legacy
            return _take(capsule, is_versioned, take, device._handle, managed, _options(copy))
    raise TypeError(f"{type(array).__name__}.__dlpack__ gave no unused DLPack capsule")


def _take(capsule: Any, is_versioned: bool, take: Any, *arguments: object) -> Tensor:
    made = ctypes.c_void_p()
    try:
        take(*arguments, ctypes.byref(made))
    finally:
        # Also after an interrupt, or the tensor would have two owners.
        if made.value:
            _capsules().tenon_capsule_disown(capsule, is_versioned)
    assert made.value is not None
    return Tensor(_handle=made.value)
