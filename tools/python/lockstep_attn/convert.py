"""Turns a torch.save dictionary of attention arguments, with `out` and `lse` if known, into a case file."""

import argparse
from pathlib import Path

from . import InputError
from .cases import convert_pt


def main() -> None:
    parser = argparse.ArgumentParser("python -m lockstep_attn.convert", description=__doc__)
    parser.add_argument("source", type=Path, help="the .pt file")
    parser.add_argument("target", type=Path, help="the .safetensors file to write")
    options = parser.parse_args()
    try:
        if options.target.exists() and options.target.samefile(options.source):
            raise InputError(f"the target, {options.target}, is the source")
        convert_pt(options.source, options.target)
    except (InputError, OSError) as error:
        parser.exit(2, f"error: {error}\n")


if __name__ == "__main__":
    main()
