"""Devices."""

from __future__ import annotations

import ctypes
import dataclasses
import os
from typing import Any

from tenon import _library
from tenon._library import Error, api, text
from tenon._paths import explain_absence


@dataclasses.dataclass(frozen=True)
class DeviceInfo:
    name: str
    driver: str
    uuid: str
    dtypes: tuple[str, ...]
    memory_bytes: int  # 0 if unknown


@dataclasses.dataclass(frozen=True)
class DeviceStats:
    allocated_bytes: int
    peak_bytes: int
    programs_compiled: int
    kernels_compiled: int
    fallbacks: int


@dataclasses.dataclass(frozen=True)
class Listing:
    """A device of a plugin, or a plugin that offers none and the reason."""

    name: str  # as `Device` takes it
    path: str
    info: DeviceInfo | None
    reason: str | None


def _read_info(info: _library.CDeviceInfo) -> DeviceInfo:
    dtypes = tuple(text(api().tn_dtype_name(bit)) for bit in range(64) if info.dtypes >> bit & 1)
    return DeviceInfo(
        text(info.name), text(info.driver), text(info.uuid), dtypes, info.memory_bytes
    )


def backends() -> list[Listing]:
    """Loads every plugin on the search path, and lists its devices."""
    found = []

    def visit(pointer: Any, _: object) -> None:
        listing = pointer.contents
        info = _read_info(listing.info.contents) if listing.info else None
        reason = None if info else text(listing.reason)
        name = f"{text(listing.name)}:{listing.index}"
        found.append(Listing(name, os.fsdecode(listing.path), info, reason))

    api().tn_list_backends(None, _library.BackendVisitor(visit), None)
    return found


class Device(_library.Owner):
    """An open device. Opening the same name twice gives two devices, which share no tensors."""

    def __init__(self, name: str | None = None) -> None:
        """`name` is NAME, NAME:INDEX or NAME:UUID. None takes TENON_BACKEND, or else the best."""
        try:
            handle = _library.make(api().tn_device_open, name and name.encode(), None)
        except Error as error:
            raise Error(f"{error}{explain_absence(name)}", error.code) from None
        super().__init__(handle, api().tn_device_release)

    @classmethod
    def _of(cls, handle: int) -> Device:
        device = cls.__new__(cls)
        _library.Owner.__init__(device, api().tn_device_retain(handle), api().tn_device_release)
        return device

    @property
    def name(self) -> str:
        return text(api().tn_device_name(self._handle))

    @property
    def info(self) -> DeviceInfo:
        return _read_info(api().tn_device_describe(self._handle).contents)

    def stats(self) -> DeviceStats:
        stats = _library.sized(_library.CDeviceStats)
        api().tn_device_get_stats(self._handle, ctypes.byref(stats))
        return DeviceStats(
            *(getattr(stats, field.name) for field in dataclasses.fields(DeviceStats))
        )

    def wait(self) -> None:
        """Waits for all submitted work, and raises the data errors that nothing else has."""
        api().tn_device_wait(self._handle)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and other._handle == self._handle

    def __hash__(self) -> int:
        return self._handle

    def __repr__(self) -> str:
        return f"tenon.Device({self.name!r})"
