"""Runs the `tenon` command that lies inside the package."""

import os
import signal
import sys

from tenon._paths import prefix


def main() -> None:
    # Python ignores these two, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.execv(prefix() / "bin" / "tenon", ["tenon", *sys.argv[1:]])


if __name__ == "__main__":
    main()
