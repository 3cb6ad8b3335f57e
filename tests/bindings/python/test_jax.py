"""JAX on Tenon, in this process. JAX's own CPU client gives the expected values."""

import contextlib
import functools
import gc
import io
import logging
import unittest
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental import io_callback
from numpy.testing import assert_allclose, assert_array_equal

import tenon

jax.config.update("jax_platforms", "tenon")
MATRIX = np.arange(12, dtype=np.float32).reshape(3, 4) / 7


class Programs(unittest.TestCase):
    def agree(self, function: Callable[..., Any], *arguments: Any) -> None:
        results = jax.tree.leaves(jax.jit(function)(*arguments))
        with jax.default_device(jax.devices("cpu")[0]):
            expected = jax.tree.leaves(jax.jit(function)(*arguments))
        for result, want in zip(results, expected, strict=True):
            self.assertEqual((result.device.platform, want.device.platform), ("tenon", "cpu"))
            assert_allclose(result, np.asarray(want), rtol=1e-4, atol=1e-5, strict=True)

    def test_gradients(self) -> None:
        self.agree(jax.value_and_grad(lambda x: jax.nn.softmax(x @ x.T)[0, 1]), MATRIX)

    def test_loops_and_branches(self) -> None:
        def collatz(n: Array) -> Array:
            return lax.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1)

        self.agree(lambda n: lax.while_loop(lambda n: n % 5 != 0, collatz, n), 7)
        self.agree(lambda x: lax.scan(lambda c, row: (c + row, c @ row), x[0], x), MATRIX)

    def test_random_numbers(self) -> None:
        self.agree(lambda seed: jax.random.normal(jax.random.key(seed), (5,)), 3)

    def test_results_that_repeat_or_are_arguments_constants_or_empty(self) -> None:
        self.agree(lambda x: (x, x, x + 1, x + 1, jnp.ones(2), x[:0]), MATRIX)
        self.assertIsNone(jax.jit(lambda: None)())

    def test_a_compiled_program_gives_its_costs(self) -> None:
        compiled = jax.jit(lambda x: x @ x.T).lower(MATRIX).compile()
        self.assertEqual(compiled.cost_analysis()["flops"], 2 * 3 * 3 * 4)
        memory = compiled.memory_analysis()
        self.assertEqual((memory.argument_size_in_bytes, memory.output_size_in_bytes), (48, 36))

    def test_a_square_costs_what_it_does_in_text(self) -> None:
        def nearest(points: Array, centres: Array) -> Array:
            return jnp.square(points[:, None] - centres).sum(-1).min(1)

        lowered = jax.jit(nearest).lower(np.ones((512, 16), "f"), np.ones((64, 16), "f"))
        from_text = tenon.Module(lowered.as_text()).compile(tenon.Device()).report()
        self.assertEqual(lowered.compile().cost_analysis()["bytes accessed"], from_text.bytes_moved)

    def test_what_tenon_cannot_run_is_named(self) -> None:
        foreign = jax.ffi.ffi_call("someones_kernel", jax.ShapeDtypeStruct((), np.float32))
        with self.assertRaisesRegex(jax.errors.JaxRuntimeError, "someones_kernel"):
            jax.jit(foreign)()

    def test_running_out_of_memory_leaves_the_device_usable(self) -> None:
        with self.assertRaisesRegex(Exception, "RESOURCE_EXHAUSTED"):
            jnp.zeros((1 << 24, 1 << 24)).block_until_ready()
        self.assertEqual(jnp.ones(3).sum(), 3)

    def test_threads(self) -> None:
        step = jax.jit(lambda x: x + 1, donate_argnums=0)

        def count_from(start: int) -> int:
            x = jnp.full(4, start)
            for _ in range(200):
                x = step(x)
            return int(x[0])

        with ThreadPoolExecutor(4) as pool:
            self.assertEqual(list(pool.map(count_from, range(8))), list(range(200, 208)))


class Arrays(unittest.TestCase):
    def test_each_type_and_layout_comes_back_as_it_went(self) -> None:
        types = [bool, "i1", "i2", "i4", "u1", "u2", "u4", "f2", jnp.bfloat16]
        views = [MATRIX.T, MATRIX[::-1, ::2], np.broadcast_to(MATRIX[0], (2, 4)), MATRIX[:0]]
        for array in [*(MATRIX.astype(dtype) for dtype in types), *views]:
            assert_array_equal(np.asarray(jax.device_put(array)), array, strict=True)

    def test_memory_in_use_follows_arrays(self) -> None:
        gc.collect()
        (device,) = jax.device_put(0).devices()
        before = device.memory_stats()["bytes_in_use"]
        array = jax.device_put(np.zeros(1000, np.float32))
        self.assertEqual(device.memory_stats()["bytes_in_use"], before + 4000)
        array.delete()
        self.assertEqual(device.memory_stats()["bytes_in_use"], before)

    def test_updating_a_donated_row_moves_one_row(self) -> None:
        table, row = jnp.zeros((1000, 64)), jnp.ones(64)
        put = jax.jit(lambda t, i, row: t.at[i].set(row), donate_argnums=0)
        moved = put.lower(table, 5, row).compile().cost_analysis()["bytes accessed"]
        self.assertLess(moved, 8 * row.nbytes)
        updated = put(table, 5, row)
        self.assertTrue(table.is_deleted())
        assert_array_equal(np.flatnonzero(np.asarray(updated).any(1)), [5])

    def test_donated_arguments_may_trade_places(self) -> None:
        rotate = jax.jit(lambda a, b, c: (b, c, a @ a), donate_argnums=(0, 1, 2))
        a, b, c = (np.asarray(MATRIX[:, :3] * i, np.int32) for i in (1, 5, 9))
        for result, want in zip(rotate(*map(jnp.array, (a, b, c))), (b, c, a @ a), strict=True):
            assert_array_equal(result, want)

    def test_two_donated_arguments_may_get_the_same_result(self) -> None:
        twice = jax.jit(lambda a, b: (a - b,) * 2, donate_argnums=(0, 1))
        first, second = twice(jnp.array(2 * MATRIX), jnp.array(MATRIX))
        assert_array_equal(jax.jit(lambda x: -x, donate_argnums=0)(first), -MATRIX)
        assert_array_equal(second, MATRIX)

    def test_a_copy_outlives_the_donation_of_its_original(self) -> None:
        original = jax.device_put(MATRIX)
        copy = jax.device_put(original, may_alias=False)
        jax.jit(lambda x: -x, donate_argnums=0)(original)
        assert_array_equal(copy, MATRIX)

    def test_an_exported_array_outlives_its_donation(self) -> None:
        array = jax.device_put(MATRIX)
        exported = tenon.from_dlpack(array, tenon.Device())
        assert_array_equal(jax.jit(lambda x: -x, donate_argnums=0)(array), -MATRIX)
        assert_array_equal(np.from_dlpack(exported, device="cpu"), MATRIX)

    def test_an_imported_tensor_lands_on_tenon_and_is_never_overwritten(self) -> None:
        tensor = tenon.from_dlpack(MATRIX, tenon.Device(), copy=True)
        array = jnp.from_dlpack(tensor)
        self.assertEqual(array.device.platform, "tenon")
        assert_array_equal(jax.jit(lambda x: -x, donate_argnums=0)(array), -MATRIX)
        self.assertEqual(tensor.tobytes(), MATRIX.tobytes())


class Callbacks(unittest.TestCase):
    def test_printing_keeps_its_order_through_loops_and_calls(self) -> None:
        @jax.jit
        def count(n: Array) -> None:
            jax.debug.print("start", ordered=True)
            lax.fori_loop(0, n, lambda i, _: jax.debug.print("{}", i, ordered=True), None)
            lax.cond(n > 1, lambda: jax.debug.print("many"), lambda: None)

        with contextlib.redirect_stdout(io.StringIO()) as output:
            count(2)
            count(1)
            jax.effects_barrier()
        self.assertEqual(output.getvalue().split(), "start 0 1 many start 0".split())

    def test_a_callback_gets_and_gives_arrays(self) -> None:
        def split(x: Array, flag: Array) -> tuple[Any, ...]:
            return np.asarray(x).T, np.logical_not(flag), np.asarray(x)[:0]

        x = jnp.asarray(MATRIX, jnp.bfloat16)
        like = (x.T, np.bool_(True), x[:0])
        results = jax.jit(lambda x: jax.pure_callback(split, like, x + x, x[0, 1] > 0))(x)
        for result, want in zip(results, ((x + x).T, False, x[:0]), strict=True):
            assert_array_equal(result, want)

    def test_a_callback_with_effects_runs_each_time(self) -> None:
        numbers = (np.int32(number) for number in range(9))
        draw = functools.partial(io_callback, lambda: next(numbers), np.int32(0), ordered=True)
        two = jax.jit(lambda: 10 * draw() + draw())
        self.assertEqual([two(), two()], [1, 23])

    def test_a_failed_callback_is_an_exception(self) -> None:
        def fail(x: Array) -> Array:
            raise OSError("no paper")

        logging.disable(logging.ERROR)
        self.addCleanup(logging.disable, logging.NOTSET)
        with self.assertRaisesRegex(Exception, "no paper"):
            jax.jit(lambda x: jax.pure_callback(fail, x, x))(MATRIX)
        with self.assertRaisesRegex(Exception, r"float32\[4\], but was declared as float32\[3, 4"):
            jax.jit(lambda x: jax.pure_callback(lambda x: x[0], x, x))(MATRIX)

    def test_a_callback_may_wait_for_a_thread_that_uses_the_device(self) -> None:
        on_tenon = jax.device_put(MATRIX, jax.devices()[0])
        with ThreadPoolExecutor(1) as pool:

            def delegate() -> Any:
                return pool.submit(lambda: np.asarray(on_tenon + 1)).result(timeout=300)

            assert_array_equal(jax.jit(lambda: jax.pure_callback(delegate, MATRIX))(), MATRIX + 1)

    def test_a_callback_lives_as_long_as_its_executable(self) -> None:
        def compile_negation() -> tuple[Any, Any]:
            negate = functools.partial(np.negative)
            function = jax.jit(lambda x: jax.pure_callback(negate, x, x))
            return function.lower(MATRIX).compile(), weakref.ref(negate)

        compiled, watched = compile_negation()
        jax.clear_caches()
        gc.collect()
        assert_array_equal(compiled(MATRIX), -MATRIX)
        del compiled
        jax.clear_caches()
        gc.collect()
        self.assertIsNone(watched())
