"""GPU time: whole calls replayed from a CUDA graph in short bursts, over more KV than the L2 cache holds."""

import math
import statistics
import sys
import time
from collections.abc import Iterator, Sequence

import torch

from .libraries import CUDNN, LOCKSTEP, Run, available
from .results import Timing
from .work import Work, paged_call

ROTATED_BYTES = 256 << 20
BURST_MICROSECONDS = 1500
BURSTS = 9


def _replay_microseconds(runs: Sequence[Run], bursts: int) -> float:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        for run in runs:
            run()
        graph.capture_end()
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    times: list[float] = []
    for _ in range(bursts):
        time.sleep(0.003)  # A pause keeps the card below its power limit.
        graph.replay()  # The timed replay is enqueued while this one runs, which hides its launch.
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1000 / len(runs))
    return statistics.median(times)


def graph_microseconds(runs: list[Run]) -> float:
    for run in runs:
        run()
    torch.cuda.synchronize()
    rounds = int(BURST_MICROSECONDS / (_replay_microseconds(runs, 1) * len(runs)))
    return _replay_microseconds(runs * max(rounds, 1), BURSTS)


def measure(rows: Sequence[Work], pages: Sequence[int]) -> Iterator[Timing]:
    libraries = available()
    for work in rows:
        print(work.name, file=sys.stderr)
        for page in pages:
            calls = [paged_call(work, page, "cuda") for _ in range(math.ceil(ROTATED_BYTES / work.kv_bytes))]
            for name, prepare in libraries.items():
                if name == CUDNN and page != pages[-1]:
                    continue
                try:
                    if runs := [run for call in calls if (run := prepare(work, call))]:
                        yield Timing(work.name, page, name, round(graph_microseconds(runs), 1))
                except (RuntimeError, ValueError) as error:
                    if name == LOCKSTEP:
                        raise
                    print(f"  {name} failed: {error!s:.200}", file=sys.stderr)
            torch.cuda.empty_cache()
