"""The gated delta rule, with the arguments of flash-linear-attention and SGLang's state pool."""

from typing import Any

import torch
from torch import Tensor

from . import _core

CHUNK = 64


def fused_recurrent_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None = None,
    gk: Tensor | None = None,
    gv: Tensor | None = None,
    beta: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    *,
    initial_state_indices: Tensor | None = None,
    inplace_final_state: bool = False,
    defer_errors: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """Goes token by token, in fp32. Returns `(o, final_state)`; the state is None unless it is asked for.

    `q` and `k` are [batch, tokens, key heads, Dk], and `v` is [batch, tokens, heads, Dv]. `g`, the logarithm
    of the decay, and `beta` are [batch, tokens, heads]. States are fp32 [sequences, heads, Dk, Dv].

    With `initial_state_indices`, `initial_state` is a pool: sequence n starts from the row in entry n,
    and overwrites it. An entry of -1 starts from zeros and keeps nothing.

    A positive gate, or a bad index or length, raises InputError and leaves the states as they were. On a GPU
    the call waits for that check. With `defer_errors`, and in a CUDA graph, it does not wait, and
    `check_gated_delta` raises the error.
    """
    return _run(False, locals().copy())[:2]


def chunk_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None,
    beta: Tensor | None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    chunk_indices: Tensor | None = None,
    *,
    return_intermediate_states: bool = False,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    initial_state_indices: Tensor | None = None,
    inplace_final_state: bool = False,
    defer_errors: bool = False,
    head_first: bool = False,
    chunk_size: int = CHUNK,
    disable_recompute: bool = False,
    use_graph: bool = False,
    max_num_seqs: int | None = None,
) -> Any:
    """The same function as `fused_recurrent_gated_delta_rule`, 64 tokens at a time on the tensor cores.

    It takes bf16 or fp16, and rounds differently. Returns `(o, final_state)`, and with
    `return_intermediate_states` also `h` [batch, chunks, heads, Dk, Dv], the state on entry to each chunk.

    The kernels find the chunks themselves and any call can be captured, so `cu_seqlens_cpu`, `chunk_indices`,
    `disable_recompute`, `use_graph` and `max_num_seqs` have no effect.
    """
    keywords = locals().copy()
    if head_first:
        raise _core.InputError("head_first is True; pass the tensors as [batch, tokens, heads, size]")
    if chunk_size != CHUNK:
        raise _core.InputError(f"chunk_size is {chunk_size!r}; it must be {CHUNK}")
    o, final_state, h = _run(True, keywords)
    if h is None:
        return o, final_state
    if cu_seqlens is not None and not (h.is_cuda and torch.cuda.is_current_stream_capturing()):
        h = h[: int(((cu_seqlens.diff() + CHUNK - 1) // CHUNK).sum())]
    if v.dim() == 4:
        h = h.view(len(v), len(h) // max(len(v), 1), *h.shape[1:])
    return o, final_state, h


def recompute_w_u_fwd(
    k: Tensor, v: Tensor, beta: Tensor, g_cumsum: Tensor, A: Tensor, cu_seqlens: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Returns `w = A (beta exp(g_cumsum) k)` and `u = A (beta v)`, chunk by chunk.

    `A` [batch, tokens, heads, 64] holds each token's row of its chunk's inverse, and `g_cumsum`
    [batch, tokens, heads] the sum of the gates from the chunk's first token.
    """
    return _core.recompute_w_u(locals().copy())


def check_gated_delta() -> None:
    """Waits for the current GPU, and raises InputError if a captured or deferred call met a bad value.

    Such a call wrote nothing: its states are as they were, and its output is not set.
    """
    _core.check_gated_delta()


def _run(chunked: bool, keywords: dict[str, Any]) -> tuple[Tensor, Tensor | None, Any]:
    state = keywords["initial_state"]
    in_place = keywords["initial_state_indices"] is not None or keywords["inplace_final_state"]
    if not in_place and isinstance(state, Tensor) and state.dtype in (torch.bfloat16, torch.float16):
        keywords["initial_state"] = state.float()
    return _core.gated_delta(chunked, keywords)
