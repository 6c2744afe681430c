"""Runs commands side by side, each with a log of its own."""

import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Job:
    name: str
    command: list[str | Path]
    environment: dict[str, str] = field(default_factory=dict)


@dataclass
class Finished:
    name: str
    status: int | None  # None if it ran out of time.
    seconds: float
    output: str

    @property
    def verdict(self) -> str:
        return {0: "passed", None: "OUT OF TIME"}.get(self.status, f"FAILED with status {self.status}")


def run(job: Job, folder: Path, limit: float | None) -> Finished:
    log = folder / f"{job.name}.log"
    start = time.monotonic()
    with log.open("wb") as file:
        process = subprocess.Popen(
            job.command,
            cwd=folder,
            env=os.environ | job.environment,
            stdout=file,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # A sanitizer's child must end with it.
        )
        try:
            status = process.wait(limit)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            status = None
    return Finished(job.name, status, time.monotonic() - start, log.read_text(errors="replace"))


def run_together(jobs: list[Job], folder: Path, limit: float | None) -> list[Finished]:
    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(lambda job: run(job, folder, limit), jobs))
