#!/usr/bin/env python3
"""Times the programs of programs.py under `tenon run`, beside jax.jit.

Both sides may use TF32 on a GPU. Exit status: 0 when every program runs and agrees, else 1.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from programs import PROGRAMS, Program
from safetensors.numpy import load_file, save_file

# Of the relative RMS difference. Rounding to bf16 decides on which side of a kink some values fall,
# and so moves whole terms of a gradient.
TOLERANCES = {"f32": 1e-4, "tf32": 1e-2, "bf16": 1e-1}


@dataclass
class Timing:
    ms: float
    mebibytes: float
    results: list[np.ndarray]


def time_jax(compiled: Any, arguments: Any, repeat: int) -> Timing:
    results = jax.tree.leaves(jax.device_get(compiled(*arguments)))
    seconds = []
    for _ in range(repeat):
        start = time.perf_counter()
        jax.block_until_ready(compiled(*arguments))
        seconds.append(time.perf_counter() - start)
    sizes = compiled.memory_analysis()
    peak = sizes.argument_size_in_bytes + sizes.temp_size_in_bytes + sizes.output_size_in_bytes
    return Timing(1e3 * statistics.median(seconds), peak / 2**20, results)


def time_tenon(options: argparse.Namespace, backend: str, folder: Path) -> Timing:
    files = [f"{folder}/program.mlir", f"--inputs={folder}/in", f"--outputs={folder}/out"]
    report = subprocess.check_output(
        [options.tenon, "run", *files, "--stats", f"--repeat={options.repeat}"],
        env=os.environ | {"TENON_BACKEND": backend, "TENON_TF32": "0" if backend == "cpu" else "1"},
        text=True,
    )
    (ms,) = re.findall(r"median (\S+) ms", report)
    (peak,) = re.findall(r"peak bytes +(\d+)", report)
    saved = load_file(folder / "out")
    return Timing(float(ms), int(peak) / 2**20, [saved[f"result{i}"] for i in range(len(saved))])


def difference(got: Timing, wanted: Timing) -> float:
    pairs = zip(got.results, wanted.results, strict=True)
    wide: list[Any] = [(a.astype(np.float64), b.astype(np.float64)) for a, b in pairs]
    return float(np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in wide]))


def compare(options: argparse.Namespace, name: str, program: Program) -> dict[str, float]:
    """Prints a line for each backend, and returns the ratios of those that agree with JAX."""
    function, arguments = program
    lowered = jax.jit(function, keep_unused=True).lower(*arguments)
    text = lowered.as_text()
    precision = "bf16" if "bf16" in text else "f32" if options.backend == ["cpu"] else "tf32"
    peer = time_jax(lowered.compile(), jax.device_put(arguments), options.repeat)
    ratios = {}
    with tempfile.TemporaryDirectory(prefix="tenon-bench-") as scratch:
        folder = Path(scratch)
        (folder / "program.mlir").write_text(text)
        leaves = jax.tree.leaves(arguments)
        save_file({f"arg{i}": np.asarray(x) for i, x in enumerate(leaves)}, folder / "in")
        for backend in options.backend:
            own = time_tenon(options, backend, folder)
            apart = difference(own, peer)
            if apart <= TOLERANCES[precision]:
                ratios[backend] = own.ms / peer.ms
            print(
                f"{name:12}{backend:8}{own.ms:10.4g}{peer.ms:10.4g}{own.ms / peer.ms:7.2f}"
                f"{own.mebibytes:10.0f}{peer.mebibytes:9.0f}{apart:12.0e}",
                "" if backend in ratios else "disagrees",
                flush=True,
            )
    return ratios


def main() -> int:
    makers = {maker.__name__: maker for maker in PROGRAMS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of: {', '.join(makers)}")
    parser.add_argument("--tenon", default=Path(__file__).resolve().parent.parent / "build/tenon")
    parser.add_argument("--backend", action="append", choices=["cpu", "cuda", "vulkan"])
    parser.add_argument("--repeat", type=int, default=9)
    options = parser.parse_args()
    options.backend = options.backend or ["cpu"]
    gpu = options.backend != ["cpu"]
    if gpu and "cpu" in options.backend:
        parser.error("cpu has other sizes than the GPUs, so it needs a run of its own")
    if unknown := set(options.names) - set(makers):
        parser.error(f"there is no program {unknown.pop()}")
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    jax.config.update("jax_platforms", "cuda" if gpu else "cpu")

    print("program     backend   Tenon ms    JAX ms  ratio Tenon MiB  JAX MiB  difference")
    rows = [compare(options, name, makers[name](gpu)) for name in options.names or makers]
    for backend in options.backend:
        if ratios := [row[backend] for row in rows if backend in row]:
            mean = statistics.geometric_mean(ratios)
            print(f"{backend}: geometric mean {mean:.2f}, worst {max(ratios):.2f}")
    return 0 if all(len(row) == len(options.backend) for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
