"""What the peers share: the task that they are given, timing, and checking against Tenon."""

import json
import math
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Results = Mapping[str, Any]

LOSS_STEPS = 3
LONG_STEP_SECONDS = 0.2
# The largest relative RMS difference that counts as agreement, for f32 and for 16-bit work.
TENSOR_TOLERANCE = {False: 1e-4, True: 3e-2}
LOSS_TOLERANCE = {False: 1e-4, True: 2e-3}


@dataclass
class Task:
    """One workload, as `tenon bench --json --save FOLDER` has described and run it."""

    folder: Path
    on_gpu: bool
    tenon: dict[str, Any]

    @property
    def name(self) -> str:
        return str(self.tenon["workload"])

    @property
    def dtype_name(self) -> str:
        return {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}[self.tenon["dtype"]]

    @property
    def is_16_bit(self) -> bool:
        return self.tenon["dtype"] in ("f16", "bf16")

    def fact(self, name: str) -> float:
        return float(self.tenon["facts"][name])

    def count(self, name: str) -> int:
        return int(self.fact(name))

    def file(self, kind: str) -> Path:
        return self.folder / f"{self.name}.{kind}.safetensors"


@dataclass
class Runner:
    """One way for a peer to take steps. Making it does none of the work."""

    step: Callable[[], Results]
    wait: Callable[[Results], object]
    # The relative RMS difference of each result from the one in Tenon's file.
    differences: Callable[[Results], list[float]]
    reset_peak: Callable[[], object]
    peak_bytes: Callable[[], float]


def _time_steps(runner: Runner, count: int) -> float:
    start = time.perf_counter()
    for _ in range(count - 1):
        runner.step()
    runner.wait(runner.step())
    return (time.perf_counter() - start) / count


def relative_difference(result: Any, wanted: Any) -> float:
    """The relative RMS difference of two PyTorch tensors."""
    if result.shape != wanted.shape:
        return math.inf
    return float((result.detach().float() - wanted.float()).norm() / wanted.float().norm())


def judge_tensors(task: Task, differences: Iterable[float]) -> dict[str, Any]:
    return _verdict(differences, TENSOR_TOLERANCE[task.is_16_bit])


def judge_losses(task: Task, losses: Iterable[float]) -> dict[str, Any]:
    differences = (abs(a / b - 1) for a, b in zip(losses, task.tenon["losses"], strict=True))
    return _verdict(differences, LOSS_TOLERANCE[task.is_16_bit])


def _verdict(differences: Iterable[float], tolerance: float) -> dict[str, Any]:
    largest = max((math.inf if math.isnan(d) else d for d in differences), default=0)
    return {"difference": largest, "agrees": largest <= tolerance}


def _check(task: Task, runner: Runner, results: Results) -> dict[str, Any]:
    if not task.tenon["losses"]:
        return judge_tensors(task, runner.differences(results))
    losses = [float(results["loss"])]
    losses += [float(runner.step()["loss"]) for _ in range(LOSS_STEPS - 1)]
    return judge_losses(task, losses)


def measure(task: Task, runner: Runner) -> dict[str, Any]:
    """Times a peer as `tenon bench` times Tenon."""
    start = time.perf_counter()
    results = runner.step()
    runner.wait(results)
    first = time.perf_counter() - start
    verdict = _check(task, runner, results)
    del results
    warm = [_time_steps(runner, 1) for _ in range(3)][-1]
    runner.reset_peak()
    batch = task.tenon["batch"] if warm < LONG_STEP_SECONDS else 1
    samples = max(5, min(101, int(1 / (warm * batch))))
    times = [_time_steps(runner, batch) for _ in range(samples)]
    return {
        "median_ms": statistics.median(times) * 1e3,
        "first_step_ms": first * 1e3,
        "peak_mib": runner.peak_bytes() / 2**20,
    } | verdict


def emit(record: Mapping[str, Any]) -> None:
    print(json.dumps(record), flush=True)


def read_tasks() -> tuple[list[Task], list[str]]:
    """The tasks and the wanted peers, from what compare.py writes to standard input."""
    order = json.load(sys.stdin)
    folder = Path(order["folder"])
    return [Task(folder, order["on_gpu"], entry) for entry in order["workloads"]], order["peers"]


def serve(task: Task, peers: Iterable[str], make: Callable[[Task, str], Runner]) -> None:
    """Reports each peer on one task. A peer that fails is reported too, and the rest go on."""
    for peer in peers:
        record: dict[str, Any] = {"workload": task.name, "runner": peer}
        try:
            record |= measure(task, make(task, peer))
        except Exception as error:
            record["error"] = f"{type(error).__name__}: {error}"[:300]
        emit(record)
