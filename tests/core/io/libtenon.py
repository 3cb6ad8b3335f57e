"""The few calls of the C API that the comparisons of the StableHLO reader need."""

import ctypes
from collections.abc import Sequence
from ctypes import POINTER, byref, c_char_p, c_int64, c_size_t, c_void_p
from typing import Any

import jax.numpy as jnp
import numpy as np

NAMES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64"
DTYPES = [None, *(jnp.dtype(name) for name in NAMES.split())]
SYMBOL_BOUND = 1000
RESULT_TYPES = {
    "tn_module_argument_shape": POINTER(c_int64),
    "tn_module_result_count": c_size_t,
    "tn_status_message": c_char_p,
    "tn_symbol": c_int64,
    "tn_tensor_dtype": ctypes.c_int,
    "tn_tensor_rank": c_size_t,
    "tn_tensor_shape": POINTER(c_int64),
}


class Handle(c_void_p):
    """A pointer that ctypes leaves as a pointer."""


def counted(item_type: Any, items: Sequence[Any]) -> tuple[Any, c_size_t]:
    return (item_type * len(items))(*items), c_size_t(len(items))


class Library:
    """A failure is a ValueError. Nothing is freed, since the comparisons are short."""

    def __init__(self, path: str) -> None:
        self.library = ctypes.CDLL(path)

    def __getattr__(self, name: str) -> Any:
        function = getattr(self.library, name)
        function.restype = RESULT_TYPES.get(name, Handle)
        return function

    def check(self, status: Handle) -> None:
        if status:
            raise ValueError(self.tn_status_message(status).decode())

    def make(self, function: Any, *arguments: Any) -> Handle:
        made = Handle()
        self.check(function(*arguments, byref(made)))
        return made

    def parse(self, program: bytes) -> Handle:
        return self.make(self.tn_module_parse, b"program", program, c_size_t(len(program)))

    def call(self, graph: Handle, module: Handle, arguments: list[Handle]) -> tuple[Any, c_size_t]:
        results = counted(Handle, [None] * self.tn_module_result_count(module))
        given = counted(Handle, arguments) if arguments else (None, c_size_t(0))
        self.tn_module_call(graph, module, *given, *results)
        return results

    def recorded(self, program: bytes) -> str:
        """The graph that a program records, as text."""
        graph = self.tn_graph_new()
        results = self.call(graph, self.parse(program), [])
        return ctypes.string_at(self.make(self.tn_stablehlo_write, graph, *results, None)).decode()

    def compile(self, device: Handle, program: bytes, like: list[Any], symbolic: bool) -> Handle:
        """Compiles for arrays `like` these, or with a new symbol for each `?`."""
        module, graph = self.parse(program), self.tn_graph_new()
        inputs = []
        for index, array in enumerate(like):
            declared = self.tn_module_argument_shape(module, c_size_t(index))
            shape = [
                self.tn_symbol(graph, b"n", c_int64(SYMBOL_BOUND))
                if symbolic and declared[axis] < 0
                else extent
                for axis, extent in enumerate(array.shape)
            ]
            dtype = DTYPES.index(array.dtype, 1)
            inputs.append(self.tn_input(graph, b"x", dtype, *counted(c_int64, shape)))
        return self.make(self.tn_compile, device, *self.call(graph, module, inputs))

    def run(self, device: Handle, program: Handle, arrays: list[Any], count: int) -> list[Any]:
        inputs = []
        for array in arrays:
            dtype, shape = DTYPES.index(array.dtype, 1), counted(c_int64, array.shape)
            inputs.append(self.make(self.tn_tensor_new, device, dtype, *shape, array.tobytes()))
        outputs = (Handle * count)()
        self.check(self.tn_run(program, counted(Handle, inputs)[0], outputs))
        return [self.read(tensor) for tensor in outputs]

    def read(self, tensor: Handle) -> Any:
        shape = self.tn_tensor_shape(tensor)[: self.tn_tensor_rank(tensor)]
        array = np.zeros(shape, DTYPES[self.tn_tensor_dtype(tensor)])
        self.check(self.tn_tensor_read(tensor, c_void_p(array.ctypes.data), c_size_t(array.nbytes)))
        return array
