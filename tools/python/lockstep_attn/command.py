"""The `lockstep` command, which the package carries."""

import os
import sys
from pathlib import Path
from typing import NoReturn

PROGRAM = Path(__file__).parent / "bin" / "lockstep"


def main() -> NoReturn:
    os.execv(PROGRAM, ["lockstep", *sys.argv[1:]])
