#!/usr/bin/env python3
"""Times a program exported from JAX under `tenon run --repeat`, beside jax.jit.

The program is the loss and gradients of a Llama-shaped model, with JAX's own backward pass, so
Tenon sees only primitives. Exit status: 0 when the results agree, else 1.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from safetensors.numpy import load_file, save_file

LAYERS, WIDTH, HIDDEN, HEADS, KEY_HEADS, DEPTH, VOCABULARY = 4, 512, 1408, 8, 2, 64, 8000
BLOCK_SHAPES = [
    (WIDTH, HEADS * DEPTH),
    (WIDTH, KEY_HEADS * DEPTH),
    (WIDTH, KEY_HEADS * DEPTH),
    (HEADS * DEPTH, WIDTH),
    (WIDTH, HIDDEN),
    (WIDTH, HIDDEN),
    (HIDDEN, WIDTH),
]
TOLERANCE = 1e-4


def rms_norm(x: Array) -> Array:
    return x * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + 1e-5)


def rotated_heads(x: Array) -> Array:
    angles = jnp.arange(x.shape[1])[:, None, None] * 1e4 ** (-jnp.arange(0, DEPTH, 2) / DEPTH)
    first, second = jnp.split(x.reshape(*x.shape[:2], -1, DEPTH), 2, -1)
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    return jnp.concatenate([first * cos - second * sin, first * sin + second * cos], -1)


def loss(weights: list[Array], ids: Array) -> Array:
    x = weights[0][ids[:, :-1]]
    for first in range(1, len(weights), len(BLOCK_SHAPES)):
        query, key, value, out, gate, up, down = weights[first : first + len(BLOCK_SHAPES)]
        normal = rms_norm(x)
        q, k = rotated_heads(normal @ query), rotated_heads(normal @ key)
        v = (normal @ value).reshape(k.shape)
        x += jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape) @ out
        normal = rms_norm(x)
        x += (jax.nn.silu(normal @ gate) * (normal @ up)) @ down
    scores = jax.nn.log_softmax(rms_norm(x) @ weights[0].T)
    return -jnp.take_along_axis(scores, ids[:, 1:, None], -1).mean()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tenon", default=Path(__file__).resolve().parent.parent / "build/tenon")
    parser.add_argument("--backend", default="cpu", choices=["cpu", "cuda", "vulkan"])
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--tokens", type=int, default=256)
    parser.add_argument("--repeat", type=int, default=9)
    arguments = parser.parse_args()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    jax.config.update("jax_platforms", "cpu" if arguments.backend == "cpu" else "cuda")
    # Tenon's f32 products are true f32; on a GPU, JAX's are TF32 unless it is told otherwise.
    jax.config.update("jax_default_matmul_precision", "highest")

    random = np.random.default_rng(0)
    shapes = [(VOCABULARY, WIDTH), *BLOCK_SHAPES * LAYERS]
    weights = [jnp.asarray(random.normal(0, 0.02, shape), jnp.float32) for shape in shapes]
    ids = jnp.asarray(random.integers(VOCABULARY, size=(arguments.batch, arguments.tokens + 1)))
    step = jax.jit(jax.value_and_grad(loss))

    with tempfile.TemporaryDirectory(prefix="tenon-bench-") as folder:
        program, inputs, outputs = (Path(folder, name) for name in ("step.mlir", "in", "out"))
        program.write_text(step.lower(weights, ids).as_text())
        save_file({f"arg{i}": np.asarray(x) for i, x in enumerate([*weights, ids])}, inputs)
        command = [arguments.tenon, "run", program, "--inputs", inputs, "--outputs", outputs]
        done = subprocess.run(
            [*command, f"--repeat={arguments.repeat}"],
            env=os.environ | {"TENON_BACKEND": arguments.backend},
            stdout=subprocess.PIPE,
            text=True,
            check=False,
        )
        if done.returncode != 0:
            return 1
        results = load_file(outputs)
    tenon_ms = float(re.findall(r"([\d.e+-]+) ms", done.stdout)[-1])

    expected = [np.asarray(x) for x in jax.tree.leaves(step(weights, ids))]
    difference: float = np.max(
        [
            np.linalg.norm(results[f"result{i}"] - want) / np.linalg.norm(want)
            for i, want in enumerate(expected)
        ]
    )
    times = []
    for _ in range(arguments.repeat):
        start = time.perf_counter()
        jax.block_until_ready(step(weights, ids))
        times.append(time.perf_counter() - start)
    jax_ms = statistics.median(times) * 1e3
    print(f"tenon {tenon_ms:.4g} ms, jax.jit {jax_ms:.4g} ms, ratio {tenon_ms / jax_ms:.2f}")
    print(f"largest relative RMS difference {difference:.0e}")
    return 0 if difference <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
