"""A copy of the checkout, built with faults in it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from .faults import HOST_VARIABLE, ROOT, SWITCH, Fault, with_faults

OPTIONS = {
    "cpu": ["-DLOCKSTEP_CUDA=OFF", "-DCMAKE_CXX_FLAGS_RELEASE=-O1 -w"],
    # The marker must be visible in the kernels. The host code's objects are those of an ordinary build.
    "cuda": ["-DLOCKSTEP_CUDA=ON", "-DCMAKE_CUDA_FLAGS=--no-compress -w"],
}


def copy_sources(scratch: Path, faults: list[Fault]) -> None:
    """Writes only the files that have changed, so that a second run builds little."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(listing, cwd=ROOT, text=True).split("\0")
    files = {scratch / name: (ROOT / name).read_bytes() for name in names if (ROOT / name).is_file()}
    files[scratch / "planted.h"] = SWITCH.encode()
    files[scratch / "metadata/planted.cpp"] = HOST_VARIABLE.encode()
    # Most of a run's time is spent here, and most of a build's elsewhere.
    files[scratch / "reference/CMakeLists.txt"] += b"target_compile_options(lockstep_reference PRIVATE -O3)\n"
    for name in {fault.file for fault in faults}:
        own = [fault for fault in faults if fault.file == name]
        files[scratch / name] = with_faults(files[scratch / name].decode(), own).encode()
    for path in scratch.rglob("*"):
        if path.is_file() and path not in files and not path.is_relative_to(scratch / "build"):
            path.unlink()
    for path, contents in files.items():
        if not path.exists() or path.read_bytes() != contents:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(contents)


def build(scratch: Path, faults: list[Fault], device: str) -> Path:
    copy_sources(scratch, faults)
    options = ["-DLOCKSTEP_TESTS=OFF", *OPTIONS[device]]
    if shutil.which("ccache"):
        options += [f"-DCMAKE_{language}_COMPILER_LAUNCHER=ccache" for language in ["CXX", "CUDA"]]
    for command in [
        ["cmake", "--preset", "default", "--no-warn-unused-cli", *options],
        ["cmake", "--build", "--preset", "default", "--parallel", str(len(os.sched_getaffinity(0)))],
    ]:
        subprocess.run(command, cwd=scratch, stdout=sys.stderr, check=True)
    return scratch / "build/bin/lockstep"
