"""The attention functions of SGLang's `sgl_kernel.flash_attn`, with the same signatures and results."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from . import _core
from ._core import InputError

# The names of `values` below. A dictionary would cost two microseconds a call.
_NAMES = (
    *(
        "k_cache",
        "v_cache",
        "page_table",
        "cu_seqlens_k",
        "cache_seqlens",
        "cache_batch_idx",
        "cache_leftpad",
    ),
    *("qv", "cu_seqlens_q", "max_seqlen_q", "num_splits"),
    *("softmax_scale", "softcap", "sinks", "q_descale", "k_descale", "v_descale"),
    *("causal", "window_size", "attention_chunk"),
)


class UnsupportedError(InputError, NotImplementedError):
    """An argument of SGLang's signature that Lockstep does not implement."""


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    qv: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    page_table: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k_new: Tensor | None = None,
    max_seqlen_q: int | None = None,
    rotary_seqlens: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    attention_chunk: int | None = None,
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    scheduler_metadata: Tensor | None = None,
    num_splits: int = 0,
    pack_gqa: bool | None = None,
    only_qv: bool = False,
    sm_margin: int = 0,
    return_softmax_lse: bool = False,
    sinks: Tensor | None = None,
    score_mod: Callable[..., Any] | None = None,
    aux_tensors: Sequence[Tensor] | None = None,
    ver: int = 3,
    out: Tensor | None = None,
) -> Any:
    """Attention over a paged or dense KV cache. Returns `out`, or `(out, lse)` with `return_softmax_lse`.

    `k` and `v`, if given, are first written to the cache after its `cache_seqlens` keys, and are attended to.
    No value of `num_splits` changes the bits.
    """
    no_rotary = rotary_cos is rotary_sin is rotary_seqlens is None
    no_extras = scheduler_metadata is None and pack_gqa is None and score_mod is None and aux_tensors is None
    if not (no_rotary and no_extras) or only_qv or sm_margin or ver not in (3, 4):
        _refuse(locals())
    if cache_seqlens is None and page_table is not None:
        cache_seqlens = page_table.shape[-1] * (k_cache.shape[1] if k_cache.dim() == 4 else 1)
    if isinstance(cache_seqlens, int):
        batch = q.shape[0] if cu_seqlens_q is None else max(cu_seqlens_q.numel() - 1, 0)
        cache_seqlens = q.new_full((batch,), cache_seqlens, dtype=torch.int64)
    keys = (k_cache, v_cache, page_table, None, cache_seqlens, cache_batch_idx, cache_leftpad)
    queries = (qv, cu_seqlens_q, max_seqlen_q, num_splits)
    scores = (softmax_scale, softcap, sinks, q_descale, k_descale, v_descale)
    values = keys + queries + scores + (causal, window_size, attention_chunk)
    appended = None if k is None and v is None else _appended(k, v, cu_seqlens_k_new, cache_seqlens)
    return _core.attend(q, _NAMES, values, out, return_softmax_lse, appended)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    seqused_q: Tensor | None = None,
    seqused_k: Tensor | None = None,
    page_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    qv: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    window_size: Sequence[int] = (-1, -1),
    attention_chunk: int | None = 0,
    softcap: float = 0.0,
    num_splits: int = 1,
    pack_gqa: bool | None = None,
    only_qv: bool = False,
    sm_margin: int = 0,
    return_softmax_lse: bool = False,
    sinks: Tensor | None = None,
    score_mod: Callable[..., Any] | None = None,
    aux_tensors: Sequence[Tensor] | None = None,
    ver: int = 3,
    out: Tensor | None = None,
) -> Any:
    """Attention over packed sequences. Returns `out`, or `(out, lse)` with `return_softmax_lse`.

    `max_seqlen_q` and `max_seqlen_k` are required, as in SGLang, but their values never change the result.
    """
    no_extras = seqused_q is None and pack_gqa is None and score_mod is None and aux_tensors is None
    if not no_extras or only_qv or sm_margin or ver not in (3, 4):
        _refuse(locals())
    if max_seqlen_q is None or max_seqlen_k is None:
        raise InputError(f"max_seqlen_q is {max_seqlen_q} and max_seqlen_k is {max_seqlen_k}; give both")
    if page_table is not None and cu_seqlens_k is not None:
        seqused_k = cu_seqlens_k.diff() if seqused_k is None else seqused_k
        cu_seqlens_k = None
    keys = (k, v, page_table, cu_seqlens_k, seqused_k, None, None)
    queries = (qv, cu_seqlens_q, max_seqlen_q, num_splits)
    scores = (softmax_scale, softcap, sinks, q_descale, k_descale, v_descale)
    values = keys + queries + scores + (causal, window_size, attention_chunk)
    try:
        return _core.attend(q, _NAMES, values, out, return_softmax_lse, None)
    except InputError as error:
        raise InputError(re.sub(r"\w+", lambda m: _VARLEN_NAMES.get(m[0], m[0]), str(error))) from None


_VARLEN_NAMES = {"k_cache": "k", "v_cache": "v", "cache_seqlens": "seqused_k"}
_UNSUPPORTED = (
    "rotary_cos",
    "rotary_sin",
    "rotary_seqlens",
    "seqused_q",
    "scheduler_metadata",
    "pack_gqa",
    "score_mod",
    "aux_tensors",
)


def _appended(
    k: Tensor | None, v: Tensor | None, starts: Tensor | None, lengths: Tensor | None
) -> tuple[Any, ...]:
    if not isinstance(k, Tensor) or not isinstance(v, Tensor):
        raise InputError(
            f"k is a {type(k).__name__} and v a {type(v).__name__}; give both as tensors, or neither"
        )
    if starts is not None and k.dim() == v.dim() == 3:
        return k, v, starts
    batch = lengths.shape[:1] if isinstance(lengths, Tensor) else k.shape[:1]
    if starts is not None or not (k.dim() == v.dim() == 4 and k.shape[:1] == v.shape[:1] == batch):
        raise InputError(
            f"k has shape {list(k.shape)} and v {list(v.shape)}; they must be [tokens, heads, size] with "
            "cu_seqlens_k_new, and [batch, new tokens, heads, size] without"
        )
    return k.flatten(0, 1), v.flatten(0, 1), None


def _refuse(arguments: dict[str, Any]) -> NoReturn:
    given = [name for name in _UNSUPPORTED if arguments.get(name) is not None]
    given += [name for name in ("only_qv", "sm_margin") if arguments[name]]
    if given:
        raise UnsupportedError(f"{given[0]} is not supported; leave it at its default")
    raise InputError(f"ver is {arguments['ver']!r}; it must be 3 or 4")
