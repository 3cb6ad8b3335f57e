"""Ordinary JAX programs, which `bench/exported.py` times. Tenon sees only their primitives.

Each takes whether it is for a GPU, and returns a function and its arguments.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Program = tuple[Callable[..., Any], tuple[Any, ...]]
Weights = dict[str, Array]


class Draws:
    """One program's random data, the same whichever other programs are made."""

    def __init__(self) -> None:
        self.generator = np.random.default_rng(1)

    def data(self, *shape: int) -> np.ndarray:
        return self.generator.standard_normal(shape, np.float32)

    def weight(self, fan_in: int, *shape: int) -> np.ndarray:
        return self.data(*shape) / np.float32(np.sqrt(fan_in))

    def matrix(self, rows: int, columns: int) -> np.ndarray:
        return self.weight(rows, rows, columns)

    def ids(self, limit: int, *shape: int) -> np.ndarray:
        return self.generator.integers(0, limit, shape, np.int32)


def train(loss: Callable[..., Array], gpu: bool, weights: Any, x: np.ndarray) -> Program:
    """The loss and the gradients of f32 weights. A GPU computes in bf16."""
    dtype = jnp.bfloat16 if gpu else jnp.float32

    def mixed(weights: Any, x: Array) -> Array:
        return loss(jax.tree.map(lambda weight: weight.astype(dtype), weights), x)

    return jax.value_and_grad(mixed), (weights, x.astype(dtype))


def mean_square(x: Array) -> Array:
    return jnp.mean(x.astype(jnp.float32) ** 2)


def standardize(x: Array) -> Array:
    return jax.nn.standardize(x.astype(jnp.float32)).astype(x.dtype)


def convnext(gpu: bool) -> Program:
    """Training with 7 x 7 depthwise kernels."""
    draw, width = Draws(), 96
    blocks = [
        {
            "depthwise": draw.weight(49, 7, 7, 1, width),
            "up": draw.matrix(width, 4 * width),
            "down": draw.matrix(4 * width, width),
        }
        for _ in range(2)
    ]

    def loss(blocks: list[Weights], x: Array) -> Array:
        for block in blocks:
            mixed = lax.conv_general_dilated(
                x,
                block["depthwise"],
                (1, 1),
                "SAME",
                dimension_numbers=("NHWC", "HWIO", "NHWC"),
                feature_group_count=width,
            )
            x += jax.nn.gelu(standardize(mixed) @ block["up"]) @ block["down"]
        return mean_square(x)

    return train(loss, gpu, blocks, draw.data(64 if gpu else 2, 56, 56, width))


def wavenet(gpu: bool) -> Program:
    """Training with gated, causal, dilated convolutions of one dimension, channels first."""
    draw, width = Draws(), 128 if gpu else 32

    def loss(kernels: list[Array], x: Array) -> Array:
        for layer, kernel in enumerate(kernels):
            gap = 4**layer
            both = lax.conv_general_dilated(x, kernel, (1,), [(2 * gap, 0)], rhs_dilation=(gap,))
            x += jnp.tanh(both[:, :width]) * jax.nn.sigmoid(both[:, width:])
        return mean_square(x)

    kernels = [draw.weight(3 * width, 2 * width, width, 3) for _ in range(4)]
    return train(loss, gpu, kernels, draw.data(32 if gpu else 2, width, 8192))


def voxels(gpu: bool) -> Program:
    """Training with convolutions and average pooling in three dimensions."""
    draw, pool = Draws(), (1, 1, 2, 2, 2)

    def loss(kernels: list[Array], x: Array) -> Array:
        for kernel in kernels:
            x = jax.nn.leaky_relu(lax.conv(x, kernel, (1, 1, 1), "SAME"))
            x = lax.reduce_window(x, 0.0, lax.add, pool, pool, "VALID") / 8
        return mean_square(x)

    kernels = [draw.weight(27 * width, 2 * width, width, 3, 3, 3) for width in (16, 32)]
    return train(
        loss, gpu, kernels, draw.data(*((8, 16, 64, 64, 64) if gpu else (1, 16, 24, 24, 24)))
    )


def encoder(gpu: bool) -> Program:
    """Training with attention that has a learned bias for each head and pair of positions."""
    draw, heads, depth, tokens = Draws(), 8, 64, 1024 if gpu else 256
    width = heads * depth
    layers = [
        {
            "in": draw.matrix(width, 3 * width),
            "out": draw.matrix(width, width),
            "bias": draw.data(heads, tokens, tokens),
        }
        for _ in range(2)
    ]

    def loss(layers: list[Weights], x: Array) -> Array:
        for layer in layers:
            packed = (standardize(x) @ layer["in"]).reshape(-1, tokens, 3, heads, depth)
            q, k, v = packed.transpose(2, 0, 3, 1, 4)
            weights = jax.nn.softmax(q @ k.swapaxes(-1, -2) / depth**0.5 + layer["bias"])
            x += (weights @ v).swapaxes(1, 2).reshape(x.shape) @ layer["out"]
        return mean_square(x)

    return train(loss, gpu, layers, draw.data(16 if gpu else 2, tokens, width))


def decoder(gpu: bool) -> Program:
    """Training a Llama-shaped model in f32."""
    draw, width, hidden, depth, classes = Draws(), 512, 1408, 64, 8000
    outputs = {
        "q": width,
        "k": 2 * depth,
        "v": 2 * depth,
        "out": width,
        "gate": hidden,
        "up": hidden,
    }
    layers = [
        {name: draw.matrix(width, columns) for name, columns in outputs.items()}
        | {"down": draw.matrix(hidden, width)}
        for _ in range(4)
    ]

    def rms_norm(x: Array) -> Array:
        return x * lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + 1e-5)

    def rotated_heads(x: Array) -> Array:
        angles = jnp.arange(x.shape[1])[:, None, None] * 1e4 ** (-jnp.arange(0, depth, 2) / depth)
        first, second = jnp.split(x.reshape(*x.shape[:2], -1, depth), 2, -1)
        cos, sin = jnp.cos(angles), jnp.sin(angles)
        return jnp.concatenate([first * cos - second * sin, first * sin + second * cos], -1)

    def loss(head: Array, layers: list[Weights], ids: Array) -> Array:
        x = head.T[ids[:, :-1]]
        for layer in layers:
            normal = rms_norm(x)
            q, k = rotated_heads(normal @ layer["q"]), rotated_heads(normal @ layer["k"])
            v = (normal @ layer["v"]).reshape(k.shape)
            heard = jax.nn.dot_product_attention(q, k, v, is_causal=True)
            x += heard.reshape(x.shape) @ layer["out"]
            normal = rms_norm(x)
            x += (jax.nn.silu(normal @ layer["gate"]) * (normal @ layer["up"])) @ layer["down"]
        scores = jax.nn.log_softmax(rms_norm(x) @ head)
        return -jnp.take_along_axis(scores, ids[:, 1:, None], -1).mean()

    ids = draw.ids(classes, *((16, 513) if gpu else (2, 257)))
    return jax.value_and_grad(loss, (0, 1)), (draw.matrix(width, classes), layers, ids)


def recommend(gpu: bool) -> Program:
    """The gradient of a table through bags of embeddings."""
    draw = Draws()
    rows, batch = (1_000_000, 32768) if gpu else (50_000, 4096)

    def loss(table: Array, bags: Array, items: Array) -> Array:
        return jax.nn.softplus(-(table[bags].mean(1) * table[items]).sum(-1)).mean()

    arguments = draw.data(rows, 64), draw.ids(rows, batch, 20), draw.ids(rows, batch)
    return jax.value_and_grad(loss), arguments


def recurrence(gpu: bool) -> Program:
    """A gated linear recurrence, as a parallel scan."""

    def follow(first: tuple[Array, Array], then: tuple[Array, Array]) -> tuple[Array, Array]:
        return first[0] * then[0], first[1] * then[0] + then[1]

    def states(gates: Array, x: Array) -> Array:
        return lax.associative_scan(follow, (jax.nn.sigmoid(gates), x), axis=1)[1]

    draw, shape = Draws(), (8, 4096, 512) if gpu else (2, 2048, 256)
    return states, (draw.data(*shape), draw.data(*shape))


def best_few(gpu: bool) -> Program:
    """The five largest of very wide rows."""
    scores = Draws().data(*((64, 1_000_000) if gpu else (8, 500_000)))
    return lambda x: lax.top_k(x, 5), (scores,)


def medians(gpu: bool) -> Program:
    """The median of many short rows."""
    return lambda x: jnp.median(x, -1), (Draws().data(1_000_000 if gpu else 20_000, 31),)


def histogram(gpu: bool) -> Program:
    def count(x: Array) -> Array:
        return jnp.histogram(x, 256, (-4.0, 4.0))[0]

    return count, (Draws().data(1 << (24 if gpu else 20)),)


def jacobi(gpu: bool) -> Program:
    """A loop that updates the inside of a cube."""

    def sweep(_: Array, u: Array) -> Array:
        inside = slice(1, -1)
        around = u[2:, inside, inside] + u[:-2, inside, inside] + u[inside, 2:, inside]
        around += u[inside, :-2, inside] + u[inside, inside, 2:] + u[inside, inside, :-2]
        return u.at[inside, inside, inside].set(around / 6)

    side = 256 if gpu else 64
    return lambda u: lax.fori_loop(0, 50, sweep, u), (Draws().data(side, side, side),)


def langevin(gpu: bool) -> Program:
    """A thousand tiny steps with random numbers, at one size for every device."""

    def step(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        key, used = jax.random.split(state[0])
        x = state[1] - 0.05 * jnp.tanh(state[1]) + 0.3 * jax.random.normal(used, state[1].shape)
        return (key, x), mean_square(x)

    def walk(seed: Array, x: Array) -> Array:
        return lax.scan(step, (jax.random.key(seed), x), length=1000)[1]

    return walk, (np.int32(3), Draws().data(64))


def neighbours(gpu: bool) -> Program:
    """The distances to each query's sixteen nearest points."""

    def nearest(queries: Array, points: Array) -> Array:
        squares = (queries**2).sum(1)[:, None] - 2 * queries @ points.T + (points**2).sum(1)
        return jnp.sqrt(-lax.top_k(-squares, 16)[0])

    draw = Draws()
    queries, points = (2048, 65536) if gpu else (256, 16384)
    return nearest, (draw.data(queries, 64), draw.data(points, 64))


PROGRAMS: list[Callable[[bool], Program]] = [
    convnext,
    wavenet,
    voxels,
    encoder,
    decoder,
    recommend,
    recurrence,
    best_few,
    medians,
    histogram,
    jacobi,
    langevin,
    neighbours,
]
