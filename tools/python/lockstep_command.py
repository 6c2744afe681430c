"""The `lockstep` command that the wheel carries. It is outside the package so as not to import PyTorch."""

import os
import sys
from pathlib import Path
from typing import NoReturn

PROGRAM = Path(__file__).parent / "lockstep_attn" / "bin" / "lockstep"


def main() -> NoReturn:
    os.execv(PROGRAM, ["lockstep", *sys.argv[1:]])
