"""GPU timings as files and tables."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from .work import ROWS

RECORDED = Path(__file__).with_name("fa3_recorded.json")
WORK = {work.name: work for work in ROWS}


class Timing(NamedTuple):
    work: str
    page: int
    library: str
    microseconds: float

    @property
    def figure(self) -> float:
        """TFLOP/s for a prefill, else microseconds."""
        work = WORK[self.work]
        return work.operations / self.microseconds / 1e6 if work.kind == "prefill" else self.microseconds


@dataclass
class Results:
    card: str
    software: str
    timings: list[Timing]

    @staticmethod
    def read(path: Path) -> "Results":
        saved = json.loads(path.read_bytes())
        return Results(saved["card"], saved["software"], [Timing(*entry) for entry in saved["timings"]])

    def write(self, path: Path) -> None:
        head = json.dumps({"card": self.card, "software": self.software})[:-1]
        entries = ",\n".join(map(json.dumps, self.timings))
        path.write_text(f'{head}, "timings": [\n{entries}\n]}}\n')

    def with_recorded_fa3(self) -> "Results":
        """Adds FA3's recorded times, labelled so, if this run had no FA3 of its own."""
        if any(timing.library.startswith("FA3") for timing in self.timings):
            return self
        timed = {timing[:2] for timing in self.timings}
        recorded = [
            t._replace(library=f"{t.library} (recorded)")
            for t in Results.read(RECORDED).timings
            if t[:2] in timed
        ]
        return Results(self.card, self.software, self.timings + recorded)

    def select(self, *, prefill: bool) -> list[Timing]:
        return [timing for timing in self.timings if (WORK[timing.work].kind == "prefill") == prefill]

    def tables(self) -> str:
        parts = {"microseconds": self.select(prefill=False), "TFLOP/s": self.select(prefill=True)}
        tables = [_table(unit, timings) for unit, timings in parts.items() if timings]
        return "\n\n".join([f"{self.card}; {self.software}", *tables])


def markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *rows))


def _table(unit: str, timings: list[Timing]) -> str:
    libraries = list(dict.fromkeys(timing.library for timing in timings))
    figures = {timing[:3]: f"{timing.figure:.1f}" for timing in timings}
    rows = [
        [work, str(page), *(figures.get((work, page, library), "") for library in libraries)]
        for work, page in dict.fromkeys(timing[:2] for timing in timings)
    ]
    return markdown([unit, "page", *libraries], rows)
