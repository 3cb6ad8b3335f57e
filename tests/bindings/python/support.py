"""What the tests of the package share. They run on TENON_BACKEND, or else on the best device."""

import os
import subprocess
import sys
import textwrap


def run_python(code: str, **variables: str) -> subprocess.CompletedProcess[str]:
    """Runs the code in a new process. Its output and its errors are in `stdout`."""
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
    )
