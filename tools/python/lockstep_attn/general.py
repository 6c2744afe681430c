"""Attention with every argument that Lockstep has."""

from collections.abc import Sequence
from typing import Any, Literal

from torch import Tensor

from . import _core


def attention(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    *,
    qv: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    page_table: Tensor | None = None,
    cache_seqlens: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    kv_indptr: Tensor | None = None,
    kv_indices: Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    key_offsets: Tensor | None = None,
    query_offsets: Tensor | None = None,
    tail_slots: Tensor | None = None,
    tail_lens: Tensor | None = None,
    key_part: Literal["all", "listed", "tail"] | None = None,
    custom_mask: Tensor | None = None,
    mask_indptr: Tensor | None = None,
    sinks: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    xai_temperature_len: int = 0,
    num_splits: int = 0,
    max_seqlen_q: int | None = None,
    return_softmax_lse: bool = False,
    out: Tensor | None = None,
) -> Any:
    """Returns `out`, or `(out, lse)` with `return_softmax_lse`.

    The arguments that `flash_attn_with_kvcache` also has mean the same here. The others:

    - `cu_seqlens_k` [batch + 1] delimits packed keys. `kv_indptr` [batch + 1] and `kv_indices` list each
      sequence's slots. Either replaces `page_table`.
    - `key_offsets` [batch] is the position in the history of the first listed key, and `query_offsets`
      [batch] that of the first query. By default the last query sits on the last listed key.
    - `tail_slots` [tokens, depth] and `tail_lens` [tokens] give each query of a tree its path, which follows
      the listed keys and ends with the query's own token. `key_part` picks one pass of a cascade.
    - `custom_mask` (bool or uint8, flat) has a [queries, keys] block for sequence b at `mask_indptr[b]`.
      It replaces `causal`.
    - `xai_temperature_len` X scales the scores of a query at position x > X by log(x) / log(X).
    """
    keywords = locals().copy()
    del keywords["q"], keywords["out"], keywords["return_softmax_lse"]
    return _core.attend(q, tuple(keywords), tuple(keywords.values()), out, return_softmax_lse, None)
