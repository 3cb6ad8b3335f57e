"""DLPack for arrays on the platform. JAX has it only for the platforms that it knows by name."""

import ctypes
import functools
from typing import Any

from tenon._paths import library_path
from tenon._tensor import HOST, Tensor

PLUGIN = "libtenon-pjrt.so"


@functools.cache
def _plugin() -> ctypes.CDLL:
    return ctypes.CDLL(str(library_path(PLUGIN)))


def _only_device(array: Any) -> Any:
    device, *others = array.devices()
    if others:
        raise BufferError("an array that is sharded over several devices has no DLPack tensor")
    return device


def device_of(array: Any) -> tuple[int, int]:
    device = _only_device(array)
    if not device.dlpack_type:
        raise BufferError(f"{device.tenon_name} holds shapes only, so its arrays cannot be read")
    return HOST if device.dlpack_type == HOST[0] else (device.dlpack_type, device.local_hardware_id)


def export(array: Any, **options: Any) -> Any:
    _only_device(array)
    taken = ctypes.c_void_p()
    try:
        _plugin().tenon_pjrt_take_tensor(ctypes.byref(taken))
        array.unsafe_buffer_pointer()
    finally:
        _plugin().tenon_pjrt_take_tensor(None)
    assert taken.value is not None
    return Tensor(_handle=taken.value).__dlpack__(**options)
