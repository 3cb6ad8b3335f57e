"""The package's own API."""

import copy
import gc
import tempfile
import unittest
import weakref
from pathlib import Path

import numpy as np
from numpy.testing import assert_array_equal
from support import run_python

import tenon

SQUARING = """
func.func @main(%x: tensor<2x2xf32>) -> (tensor<2x2xf32>, tensor<2x2xf32>) {
  %y = stablehlo.dot %x, %x : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  return %y, %x : tensor<2x2xf32>, tensor<2x2xf32>
}
"""
DOUBLING = """
func.func @main(%x: tensor<?xi32>) -> tensor<?xi32> {
  %y = stablehlo.add %x, %x : tensor<?xi32>
  return %y : tensor<?xi32>
}
"""
MATRIX = np.array([[1, 2], [3, 4]], np.float32)


def to_numpy(tensor: tenon.Tensor) -> np.ndarray:
    return np.from_dlpack(tensor, device="cpu")


class Devices(unittest.TestCase):
    def test_a_listed_device_opens_by_its_name(self) -> None:
        (listing,) = (x for x in tenon.backends() if x.name == "reference:0" and x.info)
        device = tenon.Device(listing.name)
        self.assertEqual((device.name, device.info), (listing.name, listing.info))
        self.assertIn("bf16", device.info.dtypes)

    def test_an_unknown_backend_is_named(self) -> None:
        with self.assertRaisesRegex(tenon.Error, '"abacus"') as caught:
            tenon.Device("abacus")
        self.assertEqual(caught.exception.code, tenon.ErrorCode.UNAVAILABLE)

    def test_statistics_follow_tensors(self) -> None:
        device = tenon.Device("reference")
        tensor = tenon.Tensor.zeros([5, 5], "i16", device)
        self.assertEqual((tensor.device, device.stats().allocated_bytes), (device, 50))
        del tensor
        self.assertEqual((device.stats().allocated_bytes, device.stats().peak_bytes), (0, 50))


class Tensors(unittest.TestCase):
    def test_arrays_come_back_as_they_went(self) -> None:
        device = tenon.Device()
        array: np.ndarray
        for array in [MATRIX, MATRIX.T, MATRIX > 2, np.zeros((0, 3), np.int32), np.array(7, "u1")]:
            tensor = tenon.from_dlpack(array, device)
            self.assertEqual((tensor.shape, tensor.tobytes()), (array.shape, array.tobytes()))
            assert_array_equal(to_numpy(tensor), array, strict=True)
            assert_array_equal(to_numpy(tensor.copy()), array, strict=True)

    def test_host_memory_is_shared_unless_a_copy_is_asked_for(self) -> None:
        device = tenon.Device("reference")
        tensor = tenon.from_dlpack(MATRIX, device, copy=False)
        self.assertTrue(np.shares_memory(np.from_dlpack(tensor), MATRIX))
        self.assertFalse(np.shares_memory(np.from_dlpack(tensor, copy=True), MATRIX))
        with self.assertRaisesRegex(tenon.Error, "not dense"):
            tenon.from_dlpack(MATRIX.T, device, copy=False)

    def test_a_borrowed_array_lives_as_long_as_its_last_user(self) -> None:
        array = MATRIX.copy()
        watched = weakref.ref(array)
        unused_capsule = tenon.from_dlpack(array, tenon.Device("reference")).__dlpack__()
        del array
        gc.collect()
        self.assertIsNotNone(watched())
        del unused_capsule
        self.assertIsNone(watched())

    def test_what_is_no_tensor_is_refused(self) -> None:
        device = tenon.Device("reference")
        with self.assertRaisesRegex(TypeError, "list"):
            tenon.from_dlpack([1, 2], device)  # type: ignore[arg-type]
        with self.assertRaisesRegex(tenon.Error, "float32"):
            tenon.Tensor.zeros([1], "float32", device)
        with self.assertRaisesRegex(TypeError, "cannot be copied"):
            copy.copy(tenon.Tensor.zeros([1], "f32", device))


class Programs(unittest.TestCase):
    def test_a_file_runs_and_reports(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "squaring.mlir")
            path.write_text(SQUARING)
            program = tenon.load(path).compile(tenon.Device())
        square, same = program(MATRIX)
        assert_array_equal(to_numpy(same), MATRIX)
        assert_array_equal(to_numpy(program(square)[0]), np.linalg.matrix_power(MATRIX, 4))
        self.assertEqual(program.report().flops, 2 * 2**3)

    def test_the_manuals_program_prints_what_it_says(self) -> None:
        page = (Path(__file__).parents[3] / "docs/python.md").read_text()
        listing = page.split("```python")[1].split("```")[0]
        self.assertEqual(run_python(listing).stdout.strip(), listing.split("# ")[-1].strip())

    def test_open_extents_are_given_when_compiling(self) -> None:
        module = tenon.Module(DOUBLING)
        self.assertEqual(module.arguments, (tenon.TensorType("i32", (None,)),))
        (doubled,) = module.compile(tenon.Device(), [[3]])(np.arange(3, dtype=np.int32))
        assert_array_equal(to_numpy(doubled), [0, 2, 4])

    def test_mistakes_are_named(self) -> None:
        program = tenon.Module(SQUARING).compile(tenon.Device("reference"))
        with self.assertRaisesRegex(tenon.Error, "takes 1 arguments, not 0"):
            program()
        with self.assertRaisesRegex(tenon.Error, r"f64\[2,2\], but the program takes f32"):
            program(MATRIX.astype(np.float64))
        with self.assertRaisesRegex(tenon.Error, "^mine:1:"):
            tenon.Module("func.func @", "mine")
        with self.assertRaisesRegex(tenon.Error, "nowhere.mlir"):
            tenon.load("nowhere.mlir")
