"""What the scripts that hold the examples to PyTorch share."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np


@dataclass
class Verdict:
    passed: int = 0
    failed: int = 0

    def check(self, holds: bool, claim: str) -> None:
        print(f"{'ok  ' if holds else 'FAIL'} {claim}", flush=True)
        self.passed += holds
        self.failed += not holds

    def check_close(self, ours: Any, theirs: Any, bound: float, what: str) -> None:
        ours, theirs = np.asarray(ours).ravel(), np.asarray(theirs).ravel()
        error = np.abs(ours - theirs).max() if ours.shape == theirs.shape else np.inf
        self.check(bool(error <= bound), f"{what} differ by {error:.2g}, at most {bound:g}")


def run_example(example: Path, *words: object) -> str:
    environment = {**os.environ, "TENON_FALLBACK": "0"}
    command = [str(word) for word in (example, *words)]
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
    return done.stdout.decode(errors="replace")
