"""Paged attention in plain PyTorch, with one planted bug. docs/guide.md finds it."""

import torch
from torch import Tensor


def my_attention(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    page_table: Tensor,
    cache_seqlens: Tensor,
    cu_seqlens_q: Tensor,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
) -> Tensor:
    out = torch.zeros_like(q)
    group = q.shape[1] // k_cache.shape[2]
    for b, length in enumerate(cache_seqlens.tolist()):
        rows = slice(int(cu_seqlens_q[b]), int(cu_seqlens_q[b + 1]))
        pages = page_table[b, : -(-length // k_cache.shape[1])]
        k, v = (
            x[pages].flatten(0, 1)[:length].repeat_interleave(group, 1).float() for x in (k_cache, v_cache)
        )
        key = torch.arange(length)
        position = torch.arange(length - len(q[rows]), length)[:, None]
        visible = (key <= position) | (not causal)
        if window_size[0] >= 0:
            visible &= key > position - window_size[0]
        if window_size[1] >= 0:
            visible &= key <= position + window_size[1]
        scores = torch.einsum("qhd,khd->hqk", q[rows].float(), k) / q.shape[-1] ** 0.5
        weights = scores.masked_fill(~visible, -torch.inf).softmax(-1).nan_to_num()
        out[rows] = torch.einsum("hqk,khd->qhd", weights, v)
    return out
