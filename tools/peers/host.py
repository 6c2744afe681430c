"""Wall time: the CPU reference beside PyTorch, and what a GPU call costs on the host."""

import functools
import os
import statistics
import time
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention

import lockstep_attn

from .libraries import Run
from .results import markdown
from .work import Work, dense_operands, paged_call

CPU_ROWS = [Work("prefill", "1x2k", (2048,), queries=2048), Work("decode", "8x4k", (4096,) * 8)]


def _seconds(run: Run) -> float:
    """The median of at least three runs, over at least half a second."""
    times: list[float] = []
    while len(times) < 3 or sum(times) < 0.5:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _pytorch(work: Work, operands: list[torch.Tensor]) -> Run:
    q, k, v = (operand.float().contiguous() for operand in operands)
    if work.queries > 1:
        return functools.partial(scaled_dot_product_attention, q, k, v, is_causal=True, enable_gqa=True)
    # PyTorch decodes fastest with a KV head's query heads as its rows.
    return functools.partial(scaled_dot_product_attention, q.view(len(q), work.kv_heads, -1, work.size), k, v)


def cpu_table() -> str:
    rows = []
    for work in CPU_ROWS:
        call = paged_call(work, 64, "cpu")
        runs: list[Run] = [
            functools.partial(lockstep_attn.flash_attn_with_kvcache, **call),
            _pytorch(work, dense_operands(work, call)),
        ]
        for threads in sorted({1, len(os.sched_getaffinity(0))}):
            torch.set_num_threads(threads)  # Lockstep uses the same OpenMP threads.
            ours, theirs = (_seconds(run) * 1000 for run in runs)
            rows.append([work.name, str(threads), f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}"])
    return markdown(["work", "threads", "Lockstep, ms", "PyTorch fp32, ms", "ratio"], rows)


def _enqueue_microseconds(call: dict[str, Any]) -> float:
    """Bursts are short enough that the GPU's queue never fills."""
    times = []
    for _ in range(30):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(50):
            lockstep_attn.flash_attn_with_kvcache(**call)
        times.append((time.perf_counter() - start) * 1e6 / 50)
    return statistics.median(times)


def call_cost_table() -> str:
    works = [
        Work("decode", "8x4k", (4096,) * 8),
        Work("prefill", "1x512", (512,), queries=512),
        Work("MLA decode", "8x4k", (4096,) * 8, heads=16, kv_heads=1),
    ]
    rows = []
    for work in works:
        call = paged_call(work, 64, "cuda")
        choices = [{}, {"return_softmax_lse": True}, {"out": lockstep_attn.flash_attn_with_kvcache(**call)}]
        rows.append([work.name, *(f"{_enqueue_microseconds(call | extra):.1f}" for extra in choices)])
    return markdown(["host time of a call, us", "plain", "with LSE", "with out="], rows)
