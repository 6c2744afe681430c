"""Inputs for the tests, and attention in float64 to judge results by."""

import itertools
import math

import torch


def normal(*shape, dtype=torch.bfloat16, device="cpu"):
    return torch.randn(shape).to(dtype).to(device)


def ints(values, device="cpu"):
    return torch.tensor(values, dtype=torch.int32, device=device)


def offsets(lengths, device="cpu"):
    return ints([0, *itertools.accumulate(lengths)], device)


def moved(arguments, device):
    return {name: x.to(device) if torch.is_tensor(x) else x for name, x in arguments.items()}


def paged_call(queries=(5, 1, 40), keys=(70, 300, 40), page=16, size=64, dtype=torch.bfloat16, device="cpu"):
    """Keywords of flash_attn_with_kvcache: 4 query heads, 2 KV heads, shuffled pages, some of them unused."""
    columns = math.ceil(max(keys) / page) + 1
    pages = len(keys) * columns
    arguments = {
        "q": normal(sum(queries), 4, size, dtype=dtype),
        "k_cache": normal(pages, page, 2, size, dtype=dtype),
        "v_cache": normal(pages, page, 2, size, dtype=dtype),
        "page_table": torch.randperm(pages).int().view(-1, columns),
        "cache_seqlens": ints(keys),
        "cu_seqlens_q": offsets(queries),
        "max_seqlen_q": max(queries),
        "causal": True,
    }
    return moved(arguments, device)


def histories(call, name):
    """Each sequence's rows of the cache `name`."""
    rows = zip(call["page_table"], call["cache_seqlens"].tolist(), strict=True)
    return [call[name][pages].flatten(0, 1)[:length] for pages, length in rows]


def packed_call(call):
    """The same work as keywords of flash_attn_varlen_func."""
    return {
        "q": call["q"],
        "k": torch.cat(histories(call, "k_cache")),
        "v": torch.cat(histories(call, "v_cache")),
        "cu_seqlens_q": call["cu_seqlens_q"],
        "cu_seqlens_k": offsets(call["cache_seqlens"].tolist(), call["q"].device),
        "max_seqlen_q": call["max_seqlen_q"],
        "max_seqlen_k": int(call["cache_seqlens"].max()),
        "causal": True,
    }


def plain(q, k, v, visible, scale=None, softcap=0.0, sinks=None):
    """One sequence in float64: [queries, heads, size] and [heads, queries]."""
    q, k, v = (x.cpu().double() for x in (q, k, v))
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = torch.einsum("qhd,khd->hqk", q, k) * (q.shape[-1] ** -0.5 if scale is None else scale)
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    scores = scores.masked_fill(~visible.cpu(), -math.inf)
    lse = scores.logsumexp(-1)
    if sinks is not None:
        lse = torch.logaddexp(lse, sinks.cpu().double()[:, None])
    return torch.einsum("hqk,khd->qhd", (scores - lse[..., None]).exp().nan_to_num(), v), lse


def band(queries, keys, left=-1, right=-1, chunk=0):
    position, key = torch.arange(keys - queries, keys)[:, None], torch.arange(keys)
    visible = ((key >= position - left) | (left < 0)) & ((key <= position + right) | (right < 0))
    return visible & (key // chunk == position // chunk) if chunk else visible


def assert_close(actual, exact):
    """Within the rounding of 16-bit weights and outputs."""
    torch.testing.assert_close(actual.cpu().double(), exact.cpu().double(), atol=1e-2, rtol=1e-2)


def same_bits(a, b):
    if (a.dtype, a.shape) != (b.dtype, b.shape):
        return False
    return torch.equal(a.cpu().contiguous().view(torch.uint8), b.cpu().contiguous().view(torch.uint8))
