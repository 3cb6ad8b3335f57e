"""Builds Tenon with its own build system, and puts the result inside the Python package.

TENON_CONFIGURE_OPTIONS has options for `configure`, such as --with-cuda=DIR.
TENON_CONFIGURED_DIR names a build folder that is configured already, to use in place of a new one.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

SOURCE = Path(__file__).resolve().parent

# Each Debian package that the core and the cpu backend need, with a shell command that finds it.
HEADER = "echo '#include <{}>' | ${{CC:-cc}} $CPPFLAGS -E -"
REQUIRED = {
    "build-essential": "make --version && ${CC:-cc} --version",
    "autoconf": "autoreconf --version",
    "automake": "automake --version",
    "libtool": "libtoolize --version",
    "pkg-config": "pkg-config --version",
    "libjansson-dev": "pkg-config --exists jansson",
    "libdlpack-dev": HEADER.format("dlpack/dlpack.h"),
    "libdnnl-dev": HEADER.format("dnnl.h"),
    "libhwloc-dev": "pkg-config --exists hwloc",
    "libsleef-dev": "pkg-config --exists sleef",
}

# A package that lacks one of these backends says what it needs when someone asks for it.
OPTIONAL = {
    "cpu": "a compiler with OpenMP, oneDNN, SLEEF, and hwloc 2",
    "cuda": "NVIDIA's CUDA toolkit 13 or later",
    "vulkan": "the packages libvulkan-dev, glslang-dev and spirv-tools",
}


def check_system() -> None:
    missing = [
        package
        for package, probe in REQUIRED.items()
        if subprocess.run(probe, shell=True, capture_output=True).returncode
    ]
    if missing:
        raise SystemExit(
            "Tenon cannot be built without these system packages. On Debian or Ubuntu, run:\n"
            f"    sudo apt-get install {' '.join(missing)}"
        )


def run(folder: Path, *command: str | Path) -> None:
    if subprocess.run(command, cwd=folder).returncode:
        raise SystemExit(f"Tenon's build failed in: {shlex.join(map(str, command))}")


def configure(folder: Path) -> Path:
    check_system()
    run(SOURCE, "autoreconf", "--install")
    folder.mkdir(parents=True, exist_ok=True)
    # With this prefix no path gets into the libraries. The tree works wherever it is moved.
    options = ["--prefix=/usr", "--without-mpi", f"CFLAGS={os.environ.get('CFLAGS', '-O2')}"]
    options += shlex.split(os.environ.get("TENON_CONFIGURE_OPTIONS", ""))
    run(folder, SOURCE / "configure", "--quiet", *options)
    return folder


def install(build: Path, target: Path) -> None:
    """Copies what `make install` gives, less what a wheel cannot hold or has no use for."""
    jobs = f"-j{len(os.sched_getaffinity(0))}"
    unwanted = shutil.ignore_patterns("*.la", "*mpi*", "libtenon.so", "libtenon.so.*.*", "share")
    with tempfile.TemporaryDirectory() as staged:
        # Plain `install` would build the examples too.
        for part in ("install-exec", "install-data"):
            run(build, "make", "--silent", jobs, part, f"DESTDIR={staged}")
        (command,) = Path(staged).glob("**/bin/tenon")
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(command.parent.parent, target, ignore=unwanted)
    # A linker script does the work of the link that -ltenon looks for.
    (target / "lib/libtenon.so").write_text("INPUT(libtenon.so.0)\n")
    absent = {
        backend: needs
        for backend, needs in OPTIONAL.items()
        if not (target / f"lib/tenon-backends/tenon-{backend}.so").exists()
    }
    (target / "absent.json").write_text(json.dumps(absent))


class BuildWithNativeFiles(build_py):
    def run(self) -> None:
        super().run()
        configured = os.environ.get("TENON_CONFIGURED_DIR")
        temporary = Path(self.get_finalized_command("build").build_temp).resolve()
        build = Path(configured) if configured else configure(temporary)
        packages = SOURCE / "bindings/python" if self.editable_mode else Path(self.build_lib)
        install(build, packages / "tenon/native")


class NativeDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class WheelForAnyPython(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    version=re.findall(r"AC_INIT\(\[Tenon\], \[(.*?)\]", (SOURCE / "configure.ac").read_text())[0],
    distclass=NativeDistribution,
    cmdclass={"build_py": BuildWithNativeFiles, "bdist_wheel": WheelForAnyPython},
)
