"""What is timed: the rows, and random inputs for them."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any

import torch

LATENT, ROTARY = 512, 64
K = 1024


@dataclass(frozen=True)
class Work:
    kind: str
    label: str
    keys: tuple[int, ...]
    queries: int = 1
    heads: int = 32
    kv_heads: int = 8
    size: int = 128

    @property
    def name(self) -> str:
        return f"{self.kind} {self.label}"

    @property
    def is_mla(self) -> bool:
        return self.kind == "MLA decode"

    @property
    def kv_bytes(self) -> int:
        return 2 * sum(self.keys) * self.kv_heads * (LATENT + ROTARY if self.is_mla else 2 * self.size)

    @property
    def operations(self) -> int:
        pairs = sum(self.queries * keys - self.queries * (self.queries - 1) // 2 for keys in self.keys)
        return 2 * pairs * self.heads * (2 * LATENT + ROTARY if self.is_mla else 2 * self.size)


def _even(kind: str, batch: int, thousands: int, suffix: str = "", **shape: int) -> Work:
    return Work(kind, f"{batch}x{thousands}k{suffix}", (thousands * K,) * batch, **shape)


_DECODES = [(1, 8), (1, 32), (1, 128), (4, 32), (8, 8), (32, 4), (128, 2), (256, 1)]
_PREFILLS = [_even("prefill", batch, n, queries=n * K) for batch, n in [(8, 2), (2, 8), (1, 16)]]

ROWS = [
    *(_even("decode", batch, n) for batch, n in _DECODES),
    Work("decode", "63x512+64k", (512,) * 63 + (64 * K,)),
    *(_even("decode", batch, n, " 8q/1kv", heads=8, kv_heads=1) for batch, n in [(1, 32), (8, 8)]),
    *(_even("verify", batch, n, queries=8) for batch, n in [(1, 32), (16, 8)]),
    *(
        _even("MLA decode", batch, n, f" {heads}h", heads=heads, kv_heads=1)
        for heads in (16, 128)
        for batch, n in [(1, 32), (32, 4)]
    ),
    *_PREFILLS,
    Work("prefill", "512 on 32k", (32 * K + 512,), queries=512),
    *(
        replace(work, label=f"{work.label} d{size}", size=size)
        for size in (64, 256)
        for work in [_even("decode", 32, 4), _even("decode", 128, 2), *_PREFILLS]
    ),
]


def normal(*shape: int, device: str) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device=device)


def paged_call(work: Work, page: int, device: str) -> dict[str, Any]:
    """Keywords of flash_attn_with_kvcache, with shuffled pages."""
    counts = [math.ceil(keys / page) for keys in work.keys]
    pages, tokens = sum(counts), work.queries * len(counts)
    rows = torch.randperm(pages, dtype=torch.int32).split(counts)
    starts = [0, *itertools.accumulate(work.queries for _ in counts)]
    call = {
        "page_table": torch.nn.utils.rnn.pad_sequence(list(rows), batch_first=True).to(device),
        "cache_seqlens": torch.tensor(work.keys, dtype=torch.int32, device=device),
        "cu_seqlens_q": torch.tensor(starts, dtype=torch.int32, device=device),
        "max_seqlen_q": work.queries,
        "causal": True,
    }
    if not work.is_mla:
        k, v = normal(2, pages, page, work.kv_heads, work.size, device=device)
        return call | {"q": normal(tokens, work.heads, work.size, device=device), "k_cache": k, "v_cache": v}
    cache = normal(pages, page, 1, LATENT + ROTARY, device=device)
    q, qv = (normal(tokens, work.heads, width, device=device) for width in (ROTARY, LATENT))
    return call | {"q": q, "qv": qv, "k_cache": cache[..., LATENT:], "v_cache": cache[..., :LATENT]}


def dense_operands(work: Work, call: dict[str, Any]) -> list[torch.Tensor]:
    """q, k and v of a call with equal lengths, as [batch, heads, tokens, size]."""
    q = call["q"].unflatten(0, (len(work.keys), work.queries))
    k, v = (
        call[name][call["page_table"]].flatten(1, 2)[:, : work.keys[0]] for name in ("k_cache", "v_cache")
    )
    return [operand.transpose(1, 2) for operand in (q, k, v)]
