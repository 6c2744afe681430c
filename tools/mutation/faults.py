"""The list of faults, and how they go into a source file.

In faults/*.txt, a line that starts with "=" names a source file. Each fault under it has three lines: its
name; some of the right code, with the expression to replace between two "@"; and the wrong expression.
"""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# A build holds all its faults, each behind a test of this variable. Overwriting the marker in a copy of the
# program turns one on, in host and device code alike, so that no fault needs a build of its own.
MARKER = 0x7A31C9E45EEDFA17
SWITCH = f"""#pragma once
extern const unsigned long long planted_on_host;
#ifdef __CUDACC__
static __constant__ unsigned long long planted_on_device = {MARKER};
#endif
#ifdef __CUDA_ARCH__
#define PLANTED planted_on_device
#else
#define PLANTED planted_on_host
#endif
"""
HOST_VARIABLE = f"extern const unsigned long long planted_on_host = {MARKER};\n"


class StaleFaultError(Exception):
    pass


@dataclass(frozen=True)
class Fault:
    number: int
    file: str
    name: str
    right: str
    wrong: str

    @property
    def device(self) -> str:
        """Where it is tried. On the CPU, no kernel can expose a fault in code that the kernels share."""
        return "cuda" if self.file.startswith("gpu/") else "cpu"

    def span_in(self, source: str) -> tuple[int, int]:
        """Where the expression is, however the code is wrapped."""
        parts = (r"\s*".join(map(re.escape, part.split())) for part in self.right.split("@"))
        found = list(re.finditer(r"{}\s*({})\s*{}".format(*parts), source))
        if len(found) != 1:
            advice = "update it in tools/mutation/faults/"
            raise StaleFaultError(
                f"{self.file} has {len(found)} places for the fault '{self.name}': {advice}"
            )
        return found[0].span(1)


def read_faults() -> list[Fault]:
    faults: list[Fault] = []
    for path in sorted(Path(__file__).with_name("faults").glob("*.txt")):
        for section in path.read_text().split("\n= ")[1:]:
            file, *lines = (line.strip() for line in section.strip().splitlines())
            for first in range(0, len(lines), 3):
                faults.append(Fault(len(faults) + 1, file, *lines[first : first + 3]))
    return faults


def with_faults(source: str, faults: list[Fault]) -> str:
    """Wraps each expression in a conditional. Expressions may hold one another."""
    insertions = []
    for fault in faults:
        begin, end = fault.span_in(source)
        insertions += [
            (begin, -end, f"(PLANTED == {fault.number} ? ({fault.wrong}) : ("),
            (end, -begin, "))"),
        ]
    for place, _, text in sorted(insertions, reverse=True):
        source = source[:place] + text + source[place:]
    return '#include "planted.h"\n' + source


def turned_on(program: bytes, fault: Fault) -> bytes:
    marker = MARKER.to_bytes(8, "little")
    if marker not in program:
        raise StaleFaultError("the program was not built with faults in it")
    return program.replace(marker, fault.number.to_bytes(8, "little"))
