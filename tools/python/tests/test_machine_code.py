"""Faults of the compiler that show in the kernels' machine code, and so can be found without a GPU."""

import importlib.metadata
import re
import subprocess

import pytest

from lockstep_attn import gpu_unusable_reason
from lockstep_command import PROGRAM

# Given a cache policy and a shared address that is a thread's part plus a uniform one, ptxas 13.0 encodes
# cp.async with an odd register for its 64-bit descriptor. The GPU stops with "illegal instruction".
MISENCODED_COPY = re.compile(r"LDGSTS\S* [^;]*desc\[UR\d*[13579]\]")


def tool(name):
    return next(
        file.locate() for file in importlib.metadata.files(f"nvidia-cuda-{name}") if file.name == name
    )


def test_no_asynchronous_copy_is_misencoded():
    assert MISENCODED_COPY.search("LDGSTS.E.BYPASS.128 [R8+UR0], desc[UR1][R2.64] ;")
    if "this build has no kernels" in (gpu_unusable_reason() or ""):
        pytest.skip(gpu_unusable_reason())
    command = [tool("cuobjdump"), "--dump-sass", PROGRAM]
    listing = subprocess.check_output(command, env={"PATH": tool("nvdisasm").parent}, text=True)
    functions = [text for text in listing.split("Function : ") if "LDGSTS" in text]
    assert functions
    assert [text.split()[0] for text in functions if MISENCODED_COPY.search(text)] == []
