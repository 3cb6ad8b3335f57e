"""Tenon from Python: devices, tensors that travel through DLPack, and StableHLO programs.

JAX needs no import of this package, only JAX_PLATFORMS=tenon.
"""

from tenon._device import Device, DeviceInfo, DeviceStats, Listing, backends
from tenon._library import Error, ErrorCode, version
from tenon._paths import prefix
from tenon._program import Module, Program, Report, TensorType, load
from tenon._tensor import Tensor, from_dlpack

__all__ = [
    "Device",
    "DeviceInfo",
    "DeviceStats",
    "Error",
    "ErrorCode",
    "Listing",
    "Module",
    "Program",
    "Report",
    "Tensor",
    "TensorType",
    "backends",
    "from_dlpack",
    "load",
    "prefix",
    "version",
]
