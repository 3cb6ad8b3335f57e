"""Runs what jax.export writes, and compares with JAX's CPU: exports_with_jax.py LIBTENON.so

Each program runs from its text and from its bytecode. One with symbolic shapes runs at several
sizes, both compiled for each and compiled once with run-time extents.
"""

import itertools
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import export, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from libtenon import Handle, Library

jax.config.update("jax_enable_x64", True)
SIZES = [{"a": 4, "b": 7}, {"a": 9, "b": 4}, {"a": 5, "b": 5}]
MESH = Mesh(np.array(jax.devices()[:1]), ("x",))
ROWS = PartitionSpec("x")
GROUPS = np.array([2, 0, 3], np.int32)


class Case(NamedTuple):
    function: Callable[..., Any]
    shapes: list[str]
    platform: str = "cpu"


def collectives(x: jax.Array) -> jax.Array:
    x = lax.all_gather(x, "x", tiled=True) * lax.psum(x, "x") + lax.axis_index("x")
    x = lax.ppermute(lax.all_to_all(x, "x", 0, 1, tiled=True), "x", [(0, 0)])
    return lax.psum_scatter(x, "x", tiled=True)


def random_bits(x: jax.Array) -> list[Any]:
    state = np.array([0x0123456789ABCDEF, 2**64 - 3], np.uint64)
    algorithms = [lax.RandomAlgorithm(number) for number in range(3)]
    kinds = itertools.product([x.shape, (), (3, 5), (3, 4)], ["u1", "u4", "u8"], algorithms)
    return [lax.rng_bit_generator(state, *kind) for kind in kinds]


def ragged_gradients(x: jax.Array, weights: jax.Array) -> Any:
    return jax.value_and_grad(lambda *both: jnp.sin(lax.ragged_dot(*both, GROUPS)).sum(), (0, 1))(
        x, weights
    )


def batched_ragged(x: jax.Array, weights: jax.Array) -> jax.Array:
    numbers = lax.RaggedDotDimensionNumbers((((2,), (2,)), ((0,), (1,))), [1], [0])
    return lax.ragged_dot_general(x, weights, np.stack([GROUPS, GROUPS[::-1]]), numbers)


def partial_windows(x: jax.Array, updates: jax.Array) -> list[jax.Array]:
    starts = jnp.array([[0, 1], [-1, 0], [3, 2], [2, 3], [1, 2]]) + (x[0, 0] > 9)
    both = lax.ScatterDimensionNumbers((1, 2), (), (0, 1))
    columns = lax.ScatterDimensionNumbers((1, 2), (), (1,))
    return [
        lax.scatter_add(x, starts, updates, both, mode="drop"),
        lax.scatter_max(x, starts[:, 1:].astype(np.uint8), updates, columns, mode="drop"),
    ]


def convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return lax.conv_general_dilated(x, kernel, (2, 1), "SAME")


def loop(x: jax.Array) -> jax.Array:
    def step(carry: jax.Array, row: jax.Array) -> tuple[jax.Array, jax.Array]:
        return carry * 0.5 + row + jnp.arange(x.shape[1]), carry.sum()

    return lax.scan(step, jnp.zeros_like(x[0]), x)[1]


def attention(x: jax.Array) -> jax.Array:
    scores = jnp.where(jnp.tri(x.shape[1], dtype=bool), x @ x.swapaxes(1, 2), -jnp.inf)
    return (jax.nn.softmax(scores) @ x).mean()


CASES = {
    "collectives": Case(
        jax.shard_map(collectives, mesh=MESH, in_specs=ROWS, out_specs=ROWS), ["4,6"]
    ),
    "constraint": Case(lambda x: lax.with_sharding_constraint(x, NamedSharding(MESH, ROWS)), ["4"]),
    "random bits": Case(random_bits, ["7"]),
    "rbg": Case(lambda x: x + jax.random.normal(jax.random.key(1, impl="rbg"), x.shape), ["a,b"]),
    "threefry": Case(lambda x: x + jax.random.uniform(jax.random.key(1), x.shape), ["a,b"]),
    "approximate maxima": Case(partial(lax.approx_max_k, k=3), ["a,20"]),
    "approximate minima": Case(lambda x: lax.approx_min_k(x, x.shape[0] - 1, 0), ["a,3"]),
    "ragged product": Case(ragged_gradients, ["6,4", "3,4,5"], "tpu"),
    "batched ragged product": Case(batched_ragged, ["2,6,4", "3,2,4,5"], "tpu"),
    "zeta": Case(lambda s, q: lax.zeta(1.1 + s * s, 0.1 + q * q), ["50", "50"]),
    "polygamma": Case(lambda n, x: lax.polygamma(jnp.floor(abs(3 * n)), abs(x)), ["50", "50"]),
    "reshapes": Case(lambda x: jnp.tile(x.reshape(-1, 2 * x.shape[0]), (2, 1)), ["a,b,2"]),
    "quotients": Case(lambda x: (x[: x.shape[0] // 2], x[x.shape[0] % 3 :], x[1::3]), ["a,b"]),
    "multiples": Case(lambda x: x.reshape(3, -1).sum(0) / x.size, ["3*a"]),
    "padding": Case(lambda x: lax.pad(x, 2.0, [(x.shape[1], 1, 1), (0, -1, 0)]), ["a,b"]),
    "rolling": Case(lambda x: jnp.concatenate([jnp.roll(x, 2, 0), x[::-1]]), ["a,b"]),
    "gathering": Case(jax.value_and_grad(lambda x: jnp.sin(x[x.argmax(0)]).sum()), ["a,b"]),
    "slice at data": Case(
        lambda x: lax.dynamic_slice(x, (x.argmin(), 1), (2, x.shape[1] - 1)), ["a,b"]
    ),
    "partial windows": Case(partial_windows, ["a,b", "5,2,2"]),
    "running sums": Case(lambda x: (jnp.cumsum(x, 0), lax.cummax(x, 1, reverse=True)), ["a,b"]),
    "pooling": Case(lambda x: lax.reduce_window(x, 0.0, lax.add, (3, 2), (2, 1), "SAME"), ["a,b"]),
    "convolution": Case(convolve, ["2,3,a,b", "4,3,3,2"]),
    "top k": Case(lambda x: (lax.top_k(x, 2), lax.top_k(x, x.shape[1] - 1), x.sort(0)), ["a,b"]),
    "loop": Case(loop, ["a,b"]),
    "branch": Case(lambda x: lax.cond(x.sum() > 0, jnp.ones_like, jnp.negative, x), ["a,b"]),
    "attention": Case(jax.value_and_grad(attention), ["a,b,8"]),
    "two arguments": Case(lambda x, y: jnp.tanh(x @ y), ["a,b", "b,a"]),
}


def arguments_for(case: Case, sizes: dict[str, int]) -> list[Any]:
    def extent(text: str) -> int:
        return int(np.prod([sizes.get(factor) or int(factor) for factor in text.split("*")]))

    generator = np.random.default_rng(0)
    return [generator.normal(size=[*map(extent, shape.split(","))]) for shape in case.shapes]


def faults(tenon: Library, device: Handle, case: Case) -> Iterator[str]:
    function = jax.jit(case.function, keep_unused=True)
    scope = export.SymbolicScope([f"{name} >= 4" for name in "ab" if name in "".join(case.shapes)])
    shapes = [export.symbolic_shape(shape, scope=scope) for shape in case.shapes]
    exported = export.export(function, platforms=[case.platform])(
        *(jax.ShapeDtypeStruct(shape, np.float64) for shape in shapes)
    )
    is_symbolic = any("a" in shape for shape in case.shapes)
    runs = [arguments_for(case, sizes) for sizes in (SIZES if is_symbolic else SIZES[:1])]
    answers = [jax.tree.leaves(function(*arguments)) for arguments in runs]
    forms = {
        "text": exported.mlir_module().encode(),
        "bytecode": bytes(exported.mlir_module_serialized),
    }
    if not is_symbolic:  # CHLO's ops stay whole only here.
        lowered = function.trace(*runs[0]).lower(lowering_platforms=(case.platform,))
        forms["lowered text"] = lowered.as_text().encode()
    for (form, program), with_symbols in itertools.product(forms.items(), {False, is_symbolic}):
        try:
            compiled = None
            for arguments, wanted in zip(runs, answers, strict=True):
                if not (compiled and with_symbols):
                    compiled = tenon.compile(device, program, arguments, with_symbols)
                got = tenon.run(device, compiled, arguments, len(wanted))
                for actual, expected in zip(got, wanted, strict=True):
                    if jnp.issubdtype(actual.dtype, jnp.floating):
                        np.testing.assert_allclose(actual, expected, 1e-9, 1e-12, strict=True)
                    else:
                        np.testing.assert_array_equal(actual, expected, strict=True)
        except (ValueError, AssertionError) as error:
            yield f"{form}{' with symbols' * with_symbols}: {error}"


def main() -> int:
    tenon = Library(sys.argv[1])
    device = tenon.make(tenon.tn_device_open, None, None)
    failed = 0
    for name, case in CASES.items():
        found = list(faults(tenon, device, case))
        failed += bool(found)
        for fault in found:
            print(f"{name}, {fault}")
    print(f"{len(CASES) - failed} passed, {failed} failed")
    return failed > 0


if __name__ == "__main__":
    sys.exit(main())
