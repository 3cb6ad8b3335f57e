"""Compares the reader of bytecode with jaxlib's own: bytecode_with_jax.py LIBTENON.so

Programs are serialized for many versions of StableHLO. Tenon reads the bytes, and also the text
that jaxlib makes of them, and must record the same graph from both.
"""

import ctypes
import difflib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.mlir import deserialize_portable_artifact, ir, serialize_portable_artifact
from jax.interpreters.mlir import make_ir_context
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxlib.mlir.dialects import stablehlo
from libtenon import Library

MATRIX: np.ndarray = np.ones((4, 6), np.float32)
IMAGE: np.ndarray = np.ones((2, 8, 8, 4), np.float32)
MESH = Mesh(np.array(jax.devices()[:1]), ("a",))
ROWS = PartitionSpec("a")


def functions(x: jax.Array) -> jax.Array:
    names = "exp exp2 expm1 log log1p log2 sin cos tan tanh sqrt cbrt sinh arccos floor round"
    values = [getattr(jnp, name)(x) for name in names.split()]
    return jnp.stack([*values, lax.rsqrt(x), lax.logistic(x), lax.erf(x), lax.lgamma(x)])


def constants(x: jax.Array) -> list[jax.Array]:
    masks = [np.arange(count) % 3 == 0 for count in (1, 5, 8, 9, 70)]
    numbers = [np.arange(-3, 3).astype(name) for name in ("i1", "u2", "i4", "f2", jnp.bfloat16)]
    splats = [np.ones(20, bool), np.zeros(3, bool), np.full(9, -7, np.int8), np.zeros((0, 3))]
    return [x, *(jnp.flip(jnp.asarray(each)) for each in masks + numbers + splats)]


def convolve(image: jax.Array) -> jax.Array:
    layout = ("NHWC", "WHOI", "CHWN")
    kernel = jnp.ones((3, 2, 6, 2))
    padding = [(1, -1), (0, 2)]
    return lax.conv_general_dilated(image, kernel, (1, 2), padding, (2, 1), (1, 3), layout, 2)


def pool(image: jax.Array) -> jax.Array:
    return lax.reduce_window(image, -jnp.inf, lax.max, (1, 3, 2, 1), (1, 2, 1, 1), "SAME").sum()


def control(x: jax.Array) -> jax.Array:
    def step(carry: jax.Array) -> jax.Array:
        return lax.switch(carry.argmax(), [jnp.sin, lambda y: y * x, jnp.negative], carry)

    return lax.while_loop(lambda carry: carry.sum() < x.max(), step, x)


def collectives(x: jax.Array) -> jax.Array:
    x = lax.all_gather(x, "a", tiled=True) + lax.psum(x, "a") + lax.axis_index("a")
    x = lax.ppermute(lax.all_to_all(x, "a", 0, 1, tiled=True), "a", [(0, 0)])
    return lax.psum_scatter(x, "a", tiled=True)


PROGRAMS: dict[str, tuple[Callable[..., Any], Any]] = {
    "functions": (functions, MATRIX),
    "constants": (constants, MATRIX),
    "products": (lambda x: jnp.einsum("ab,cb->ac", x, x, precision="highest") @ x, MATRIX),
    "algorithm": (lambda x: lax.dot(x, x.T, precision="F32_F32_F32"), MATRIX),
    "convolution": (jax.value_and_grad(lambda image: convolve(image).sum()), IMAGE),
    "pooling": (jax.value_and_grad(pool), IMAGE),
    "shapes": (lambda x: lax.pad(x[::2, 1:], 0.5, [(1, -1, 2), (0, 3, 0)]).T.ravel(), MATRIX),
    "indexing": (jax.grad(lambda x: x[x[0].astype(int), 1:3].sum()), MATRIX),
    "batched indexing": (jax.vmap(lambda x: x.at[x.argmin()].max(x[x.argmax()])), MATRIX),
    "sorting": (lambda x: (jnp.argsort(x, 0), lax.top_k(x, 2), jnp.cumsum(x, 1)), MATRIX),
    "control": (control, MATRIX),
    "precision": (lambda x: lax.reduce_precision(x, 5, 2), MATRIX),
    "random": (lambda seed: jax.random.normal(jax.random.key(seed), (3, 5)), 1),
    "constraint": (lambda x: lax.with_sharding_constraint(x, NamedSharding(MESH, ROWS)), MATRIX),
    "collectives": (jax.shard_map(collectives, mesh=MESH, in_specs=ROWS, out_specs=ROWS), MATRIX),
}


def program_with(attributes: str = "", argument: str = "tensor<f32>", members: str = "") -> str:
    function = f"func.func @main(%x: {argument}) {{ return }}"
    return f"module attributes {{{attributes}}} {{ {members} {function} }}"


REFUSALS = [
    (program_with("mhlo.num_partitions = 2 : i32"), "sharded over several devices"),
    (program_with(members='sdy.mesh @m = <["a"=1, "b"=2]>'), "sharded over several devices"),
    (program_with(argument="tensor<complex<f32>>"), "complex is not supported"),
    (program_with(argument="tensor<f8E5M2>"), "f8E5M2 is not supported"),
    (program_with(argument="tensor<i4>"), "i4 is not supported"),
    (program_with(argument=f"tensor<{'1x' * 33}f32>"), "the rank passes the limit of 32"),
    (program_with(argument=f"tensor<{2**40}x{2**40}xf32>"), "the limit of 2^62 bytes"),
    (program_with(argument="tuple<" * 70 + ">" * 70), "nest more than 60 deep"),
    (program_with("a.b = " + "[" * 70 + "]" * 70), "nest more than 60 deep"),
    (program_with(", ".join(f"a.b{number}" for number in range(65))), "more than 64 attributes"),
]


def refusal(tenon: Library, text: str) -> str:
    with make_ir_context():
        artifact = stablehlo.serialize_portable_artifact(ir.Module.parse(text), "1.13.0", True)
    try:
        tenon.parse(artifact)
    except ValueError as error:
        return str(error)
    return "no refusal"


def artifacts(text: str, newest: int) -> Iterator[tuple[str, bytes]]:
    """The program in each version that can hold it."""
    for version in ["0.15.0", "0.20.0", *(f"1.{minor}.0" for minor in range(newest + 1))]:
        with make_ir_context() as context, context.attach_diagnostic_handler(lambda _: True):
            module = ir.Module.parse(text)
            try:
                yield version, stablehlo.serialize_portable_artifact(module, version, True)
            except ValueError:
                continue


def main() -> int:
    tenon = Library(sys.argv[1])
    readable = (ctypes.c_int64 * 3)()
    tenon.tn_stablehlo_version(readable)
    current = stablehlo.get_current_version()
    newest = min(readable[1], int(current.split(".")[1]))
    passed = failed = 0
    for name, (function, argument) in PROGRAMS.items():
        text = jax.jit(function).lower(argument).as_text()
        with make_ir_context():  # This turns CHLO into composites.
            portable = serialize_portable_artifact(text, current, True)
            text = str(deserialize_portable_artifact(portable))
        versions = dict(artifacts(text, newest))
        failed += not versions
        for version, artifact in versions.items():
            with make_ir_context() as context:
                printed = str(stablehlo.deserialize_portable_artifact(context, artifact))
            try:
                graphs = [tenon.recorded(each).split("\n") for each in (artifact, printed.encode())]
                if graphs[0] != graphs[1]:
                    raise ValueError("\n".join(difflib.unified_diff(graphs[0], graphs[1], n=0)))
                passed += 1
            except ValueError as error:
                print(f"{name}, version {version}: {error}")
                failed += 1
    for text, words in REFUSALS:
        message = refusal(tenon, text)
        passed += words in message
        if words not in message:
            print(f"expected '{words}', but got: {message}")
            failed += 1
    print(f"{passed} passed, {failed} failed")
    return failed > 0


if __name__ == "__main__":
    sys.exit(main())
