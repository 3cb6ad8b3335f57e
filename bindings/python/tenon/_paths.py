"""Where the package's native files are, and which backends it was built without."""

import json
import os
from pathlib import Path


def prefix() -> Path:
    """The folder with the package's bin/, include/ and lib/."""
    return Path(__file__).resolve().parent / "native"


def library_path(name: str) -> Path:
    """TENON_LIBRARY_DIR takes the place of the package's own lib/, as for a build tree."""
    path = Path(os.environ.get("TENON_LIBRARY_DIR") or prefix() / "lib") / name
    if not path.is_file():
        raise FileNotFoundError(
            f"{path} does not exist: install the package with pip, or set TENON_LIBRARY_DIR to "
            "build/.libs or to the lib folder of an installation"
        )
    return path


def explain_absence(device_name: str | None) -> str:
    """What to add to the error for a device that cannot be opened. It may be empty."""
    backend = (device_name or os.environ.get("TENON_BACKEND", "")).partition(":")[0]
    record = prefix() / "absent.json"
    needs = json.loads(record.read_text()).get(backend) if record.is_file() else None
    if needs is None:
        return ""
    return (
        f"\nThis package was built without the {backend} backend. "
        f"Install {needs}, and then build the package again."
    )
