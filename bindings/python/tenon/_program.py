"""StableHLO programs: loading, compiling and running them."""

from __future__ import annotations

import ctypes
import dataclasses
import os
from collections.abc import Sequence

from tenon import _library
from tenon._device import Device
from tenon._library import Error, ErrorCode, api, text
from tenon._tensor import SupportsDLPack, Tensor, from_dlpack, parse_dtype


@dataclasses.dataclass(frozen=True)
class TensorType:
    dtype: str
    shape: tuple[int | None, ...]  # None where the program leaves an extent open


@dataclasses.dataclass(frozen=True)
class Report:
    """What one run costs. A loop whose length is not known counts once."""

    peak_bytes: int
    activation_bytes: int  # the part of the peak that is intermediate values and scratch
    flops: float
    bytes_moved: float
    kernels: int
    decomposed_ops: int
    fallback_kernels: int


class Module(_library.Owner):
    """A parsed program, which can be compiled for any device."""

    def __init__(self, source: str | bytes, name: str = "program") -> None:
        """`source` is StableHLO's text or portable bytecode. Errors begin with `name`."""
        raw = source.encode() if isinstance(source, str) else source
        handle = _library.make(api().tn_module_parse, name.encode(), raw, len(raw))
        super().__init__(handle, api().tn_module_free)

    @property
    def arguments(self) -> tuple[TensorType, ...]:
        return tuple(map(self._argument, range(api().tn_module_argument_count(self._handle))))

    def _argument(self, index: int) -> TensorType:
        dtype = api().tn_dtype_name(api().tn_module_argument_dtype(self._handle, index))
        rank = api().tn_module_argument_rank(self._handle, index)
        extents = api().tn_module_argument_shape(self._handle, index)[:rank]
        return TensorType(text(dtype), tuple(None if extent < 0 else extent for extent in extents))

    def compile(self, device: Device, shapes: Sequence[Sequence[int]] | None = None) -> Program:
        """`shapes` has the shape of each argument, and is needed if any has an open extent."""
        results = _library.pointers([None] * api().tn_module_result_count(self._handle))
        graph = api().tn_graph_new()
        try:
            inputs = None if shapes is None else _library.pointers(self._inputs(graph, shapes))
            api().tn_module_call(
                graph, self._handle, inputs, len(inputs or ()), results, len(results)
            )
            handle = _library.make(
                api().tn_compile_graph, device._handle, graph, results, len(results), None
            )
        finally:
            api().tn_graph_free(graph)
        return Program(device, len(self.arguments), len(results), _handle=handle)

    def _inputs(self, graph: int, shapes: Sequence[Sequence[int]]) -> list[int]:
        arguments = self.arguments
        _check_count("shapes", len(shapes), len(arguments))
        return [
            api().tn_input(
                graph, b"arg%d" % i, parse_dtype(argument.dtype), *_library.shape_arguments(shape)
            )
            for i, (argument, shape) in enumerate(zip(arguments, shapes, strict=True))
        ]


def load(path: str | os.PathLike[str]) -> Module:
    """Reads a file of StableHLO's text or portable bytecode."""
    module = Module.__new__(Module)
    handle = _library.make(api().tn_module_load, os.fsencode(path))
    _library.Owner.__init__(module, handle, api().tn_module_free)
    return module


def _check_count(what: str, given: int, taken: int) -> None:
    if given != taken:
        raise Error(f"the program takes {taken} {what}, not {given}", ErrorCode.INVALID)


class Program(_library.Owner):
    """A module compiled for one device, by `Module.compile`. Any thread may call it."""

    def __init__(
        self, device: Device, input_count: int, output_count: int, *, _handle: int
    ) -> None:
        super().__init__(_handle, api().tn_program_free)
        self.device = device
        self._input_count = input_count
        self._output_count = output_count

    def __call__(self, *arrays: Tensor | SupportsDLPack) -> tuple[Tensor, ...]:
        """Submits one run. Other libraries' arrays go through `from_dlpack`."""
        _check_count("arguments", len(arrays), self._input_count)
        tensors = [x if isinstance(x, Tensor) else from_dlpack(x, self.device) for x in arrays]
        outputs = _library.pointers([None] * self._output_count)
        api().tn_run(self._handle, _library.pointers([x._handle for x in tensors]), outputs)
        return tuple(Tensor(_handle=handle) for handle in outputs[:] if handle)

    def report(self) -> Report:
        report = _library.sized(_library.CReport)
        api().tn_program_report(self._handle, ctypes.byref(report))
        return Report(*(getattr(report, field.name) for field in dataclasses.fields(Report)))
