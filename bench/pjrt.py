#!/usr/bin/env python3
"""Measures what running through JAX and the PJRT plugin adds to Tenon's own costs.

It needs the package `tenon`, and runs on TENON_BACKEND.

  call      a tiny jitted call, beside JAX's own CPU client
  row       updating one row of a donated array, for a small and a large array
  memory    the process's and the device's memory over 100,000 training steps
  programs  each program of a file, through JAX and under `tenon run --repeat`
"""

import argparse
import functools
import re
import resource
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

jax.config.update("jax_platforms", "tenon")


def chained_microseconds(step: Callable[[Any], Any], state: Any, calls: int) -> float:
    """The best of several rounds, in each of which every call takes the last one's result."""
    times = []
    for _ in range(9):
        start = time.perf_counter()
        for _ in range(calls):
            state = step(state)
        jax.block_until_ready(state)
        times.append(time.perf_counter() - start)
    return min(times) / calls * 1e6


def measure_call(_: argparse.Namespace) -> None:
    step = jax.jit(lambda x: x + 1)
    for title, call in [("queued", step), ("awaited", lambda x: step(x).block_until_ready())]:
        own, tenon = (
            chained_microseconds(call, jax.device_put(np.zeros(4, "f"), jax.devices(name)[0]), 2000)
            for name in ("cpu", "tenon")
        )
        print(f"a tiny call, {title}: {tenon:.1f} us, JAX's CPU {own:.1f} us, {tenon / own:.2f}x")


def measure_row(_: argparse.Namespace) -> None:
    row, index = jnp.ones(1024), jnp.array(7)
    put = jax.jit(lambda table, index, row: table.at[index].set(row), donate_argnums=0)
    for rows in (16, 65536):
        table = jnp.zeros((rows, row.size))
        moved = put.lower(table, index, row).compile().cost_analysis()["bytes accessed"]
        cost = chained_microseconds(lambda table: put(table, index, row), table, 100)
        print(f"a row of {row.nbytes} bytes among {rows}: {cost:.1f} us, {moved:.0f} bytes moved")


def resident_kib() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() // 1024


def measure_memory(_: argparse.Namespace) -> None:
    @functools.partial(jax.jit, donate_argnums=0)
    def step(weights: Array, batch: Array) -> tuple[Array, Array]:
        loss, gradient = jax.value_and_grad(lambda w: jnp.mean(jnp.tanh(batch @ w) ** 2))(weights)
        return weights - 0.01 * gradient, loss

    weights = jnp.ones((16, 16))
    batch: np.ndarray = np.ones((8, 16), "f")
    for number in range(1, 100_001):
        weights, loss = step(weights, batch)
        if number % 100 == 0:
            float(loss)
        if number in (10_000, 50_000, 100_000):
            in_use = loss.device.memory_stats()["bytes_in_use"]
            print(f"step {number}: {resident_kib()} KiB resident, {in_use} bytes on the device")


def command_milliseconds(text: str, arrays: list[Any], options: argparse.Namespace) -> float:
    with tempfile.TemporaryDirectory(prefix="tenon-bench-") as folder:
        program, inputs, outputs = (Path(folder, name) for name in ("program.mlir", "in", "out"))
        program.write_text(text)
        save_tensors({f"arg{i}": np.asarray(array) for i, array in enumerate(arrays)}, inputs)
        command = [options.tenon, "run", program, "--inputs", inputs, "--outputs", outputs]
        output = subprocess.check_output([*command, f"--repeat={options.repeat}"], text=True)
    return float(re.findall(r"([\d.e+-]+) ms", output)[-1])


def save_tensors(tensors: dict[str, np.ndarray], path: Path) -> None:
    from safetensors.numpy import save_file  # only this measurement needs it

    save_file(tensors, path)


def jitted_milliseconds(function: Any, arguments: Any, repeats: int) -> float:
    times = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        jax.tree.leaves(function(*arguments))[0].block_until_ready()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:]) * 1e3


def measure_programs(options: argparse.Namespace) -> None:
    sys.path.insert(0, str(options.programs.parent))
    for make in runpy.run_path(str(options.programs))["PROGRAMS"]:
        if options.only and make.__name__ not in options.only:
            continue
        with jax.default_device(jax.devices("cpu")[0]):
            function, arguments = make(options.gpu_sizes)
        function = jax.jit(function, keep_unused=True)
        on_device = jax.device_put(arguments, jax.devices()[0])
        text = function.lower(*on_device).as_text()
        direct = command_milliseconds(text, jax.tree.leaves(arguments), options)
        jitted = jitted_milliseconds(function, on_device, options.repeat)
        print(
            f"{make.__name__:12} tenon run {direct:9.3f} ms, through JAX {jitted:9.3f} ms: "
            f"{jitted / direct - 1:+6.1%}, {(jitted - direct) * 1e3:+.0f} us",
            flush=True,
        )


MEASUREMENTS = {
    "call": measure_call,
    "row": measure_row,
    "memory": measure_memory,
    "programs": measure_programs,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("measurements", nargs="+", choices=MEASUREMENTS)
    parser.add_argument("--tenon", default="tenon", help="the command")
    parser.add_argument("--programs", type=Path, default=Path(__file__).with_name("programs.py"))
    parser.add_argument("--only", nargs="+", metavar="PROGRAM")
    parser.add_argument("--gpu-sizes", action="store_true")
    parser.add_argument("--repeat", type=int, default=15)
    options = parser.parse_args()
    print("on", jax.devices()[0], "with JAX", jax.__version__)
    for name in options.measurements:
        MEASUREMENTS[name](options)


if __name__ == "__main__":
    main()
