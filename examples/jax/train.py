#!/usr/bin/env python3
"""Trains a small Flax transformer with Optax to reverse a string of digits.

Nothing here names Tenon. To run it there:

    JAX_PLATFORMS=tenon TENON_BACKEND=vulkan python train.py
"""

import argparse
import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

DIGITS, LENGTH, WIDTH, HEADS, LAYERS, BATCH = 10, 8, 32, 4, 2, 32


class Transformer(nn.Module):
    @nn.compact
    def __call__(self, digits: Array, training: bool) -> Array:
        x = nn.Embed(DIGITS, WIDTH)(digits) + nn.Embed(LENGTH, WIDTH)(jnp.arange(LENGTH))
        for _ in range(LAYERS):
            x += nn.MultiHeadDotProductAttention(HEADS)(nn.LayerNorm()(x))
            hidden = nn.gelu(nn.Dense(4 * WIDTH)(nn.LayerNorm()(x)))
            x += nn.Dense(WIDTH)(nn.Dropout(0.1, deterministic=not training)(hidden))
        return nn.Dense(DIGITS)(nn.LayerNorm()(x))


MODEL = Transformer()
OPTIMIZER = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(3e-3))


def draw_digits(key: Array) -> Array:
    return jax.random.randint(key, (BATCH, LENGTH), 0, DIGITS)


def loss_of(weights: Any, key: Array) -> Array:
    data_key, dropout_key = jax.random.split(key)
    digits = draw_digits(data_key)
    logits = MODEL.apply(weights, digits, training=True, rngs={"dropout": dropout_key})
    return optax.softmax_cross_entropy_with_integer_labels(logits, digits[:, ::-1]).mean()


@jax.jit
def start(key: Array) -> tuple[Any, Any]:
    weights = MODEL.init(key, draw_digits(key), training=False)
    return weights, OPTIMIZER.init(weights)


@functools.partial(jax.jit, donate_argnums=(0, 1))
def step(weights: Any, state: Any, key: Array) -> tuple[Any, Any, Array]:
    loss, gradients = jax.value_and_grad(loss_of)(weights, key)
    updates, state = OPTIMIZER.update(gradients, state, weights)
    return optax.apply_updates(weights, updates), state, loss


@jax.jit
def accuracy(weights: Any, key: Array) -> Array:
    digits = draw_digits(key)
    return jnp.mean(MODEL.apply(weights, digits, training=False).argmax(-1) == digits[:, ::-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    steps = parser.parse_args().steps

    print("on", jax.devices()[0])
    weights, state = start(jax.random.key(0))
    for number in range(steps + 1):
        weights, state, loss = step(weights, state, jax.random.fold_in(jax.random.key(1), number))
        if number % 10 == 0:
            print(f"step {number:4d}: loss {loss:.5f}")
    print(f"digits in the right place: {accuracy(weights, jax.random.key(2)):.1%}")


if __name__ == "__main__":
    main()
