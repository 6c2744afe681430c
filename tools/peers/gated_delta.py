"""The gated delta rule's time and error beside fla-core's: `python -m tools.peers.gated_delta`."""

import functools
import importlib.metadata
import math
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

import lockstep_attn

from .gpu import ROTATED_BYTES, graph_microseconds
from .results import markdown

KEY_HEADS, HEADS, SIZE = 16, 32, 128
RECURRENT, CHUNKED = "fused_recurrent_gated_delta_rule", "chunk_gated_delta_rule"
Call = dict[str, Any]


class Work(NamedTuple):
    function: str
    sequences: int
    tokens: int

    @property
    def name(self) -> str:
        return f"{'recurrent' if self.function == RECURRENT else 'chunked'} {self.sequences} x {self.tokens}"

    def call(self, gate: float = 0.1, likeness: float = 0.0) -> Call:
        """Normal values. Log decays are -gate * |normal|, and the keys share a part of size `likeness`."""
        normal = functools.partial(torch.randn, device="cuda")
        tokens = self.sequences, self.tokens
        return {
            "q": normal(*tokens, KEY_HEADS, SIZE).bfloat16(),
            "k": (normal(*tokens, KEY_HEADS, SIZE) + likeness * normal(KEY_HEADS, SIZE)).bfloat16(),
            "v": normal(*tokens, HEADS, SIZE).bfloat16(),
            "g": -gate * normal(*tokens, HEADS).abs(),
            "beta": normal(*tokens, HEADS).sigmoid(),
            "initial_state": normal(self.sequences, HEADS, SIZE, SIZE),
            "output_final_state": True,
            "use_qk_l2norm_in_kernel": True,
        }


TIMED = [
    *(Work(RECURRENT, batch, 1) for batch in (1, 8, 32, 256)),
    Work(RECURRENT, 32, 4),
    Work(RECURRENT, 1, 1024),
    *(Work(CHUNKED, *shape) for shape in ((1, 8192), (8, 1024), (1, 512), (64, 100))),
]
JUDGED = [
    (Work(RECURRENT, 32, 1), 0.1, 0.0),
    (Work(RECURRENT, 1, 1024), 0.1, 0.0),
    (Work(CHUNKED, 1, 8192), 0.1, 0.0),
    (Work(CHUNKED, 8, 1024), 0.1, 0.0),
    (Work(CHUNKED, 1, 1024), 2.0, 0.0),
    (Work(CHUNKED, 1, 1024), 0.003, 0.0),
    (Work(CHUNKED, 1, 1024), 0.01, 2.0),
]


def in_float64(call: Call) -> tuple[Tensor, Tensor]:
    q, k, v, g, beta, state = (call[name].double() for name in ("q", "k", "v", "g", "beta", "initial_state"))
    q, k = (
        (x / (x.square().sum(-1, keepdim=True) + 1e-6).sqrt()).repeat_interleave(HEADS // KEY_HEADS, 2)
        for x in (q, k)
    )
    rows = []
    for q_t, k_t, v_t, decay, beta_t in zip(*(x.unbind(1) for x in (q, k, v, g.exp(), beta)), strict=True):
        state = state * decay[..., None, None]
        d = beta_t[..., None, None] * (v_t[..., None, :] - k_t[..., None, :] @ state)
        state = torch.addcmul(state, k_t[..., None], d)
        rows.append(q_t[..., None, :] @ state)
    return torch.stack(rows, 1).squeeze(-2) / math.sqrt(SIZE), state


def _eager_microseconds(runs: list[Callable[[], Any]]) -> float:
    """Wall time for each call of a stream of calls, with no graph."""
    calls = runs * math.ceil(50 / len(runs))
    times = []
    for _ in range(3):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for run in calls:
            run()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) * 1e6 / len(calls))
    return min(times)


def _keeping(results: dict[int, Any], index: int, function: Callable[..., Any], call: Call) -> None:
    """Holds each copy's result until its next turn, so that the outputs rotate as the inputs do."""
    results[index] = function(**call)


def time_table(peer: Any) -> str:
    rows = []
    for work in TIMED:
        calls = [work.call()]
        size = sum(x.nbytes for x in calls[0].values() if isinstance(x, Tensor))
        calls += [work.call() for _ in range(ROTATED_BYTES // size)]
        graph, eager = [], []
        for library in (lockstep_attn, peer):
            results: dict[int, Any] = {}
            function = getattr(library, work.function)
            runs: list[Callable[[], Any]] = [
                functools.partial(_keeping, results, i, function, call) for i, call in enumerate(calls)
            ]
            graph.append(graph_microseconds(runs))
            eager.append(_eager_microseconds(runs))
        rows.append(
            [work.name, *(f"{x:.2f}" for x in (*graph, graph[1] / graph[0])), *(f"{x:.0f}" for x in eager)]
        )
    return markdown(
        ["microseconds", "Lockstep", "fla-core", "ratio", "Lockstep, eager", "fla-core, eager"], rows
    )


def _error(actual: Tensor, exact: Tensor) -> str:
    return f"{float((actual.double() - exact.double()).norm() / exact.double().norm()):.2e}"


def error_table(peer: Any) -> str:
    rows = []
    for work, gate, likeness in JUDGED:
        call = work.call(gate, likeness)
        exact = in_float64(call)
        ours, theirs = (getattr(library, work.function)(**call) for library in (lockstep_attn, peer))
        errors = [_error(result[part], exact[part]) for part in (0, 1) for result in (ours, theirs)]
        recurrent = getattr(lockstep_attn, RECURRENT)(**call)
        gaps = [
            _error(a, b) if work.function == CHUNKED else "" for a, b in zip(ours, recurrent, strict=True)
        ]
        rows.append([work.name, str(gate), str(likeness), *errors, *gaps])
    errors = [f"{part}, {library}" for part in ("o", "state") for library in ("Lockstep", "fla-core")]
    return markdown(
        ["relative RMS", "gate", "likeness", *errors, "o, between forms", "state, between forms"], rows
    )


def main() -> None:
    try:
        if reason := lockstep_attn.gpu_unusable_reason():
            raise ValueError(reason)
        peer = importlib.import_module("fla.ops.gated_delta_rule")
    except (ImportError, ValueError) as error:
        print(f"error: this needs a Hopper GPU and the fla-core package: {error}", file=sys.stderr)
        sys.exit(2)
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    versions = (f"{name} {importlib.metadata.version(name)}" for name in ("fla-core", "triton", "torch"))
    print(f"{torch.cuda.get_device_name()}; {', '.join(versions)}", end="\n\n")
    print(time_table(peer), end="\n\n")
    print(error_table(peer))


if __name__ == "__main__":
    main()
