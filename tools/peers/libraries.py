"""Each library as a function that prepares one call, or gives None for work that it cannot do."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import lockstep_attn

from .work import LATENT, ROTARY, Work, dense_operands

Run = Callable[[], Any]
Prepare = Callable[[Work, dict[str, Any]], Run | None]

LOCKSTEP, FA3_FIXED, FA3_CHOSEN = "Lockstep", "FA3 num_splits=1", "FA3 num_splits=0"
CUDNN, FLASHINFER = "cuDNN, not paged", "FlashInfer"


def _flash(function: Callable[..., Any], num_splits: int) -> Prepare:
    return lambda _work, call: functools.partial(function, **call, num_splits=num_splits)


def _cudnn(work: Work, call: dict[str, Any]) -> Run | None:
    if work.is_mla or len(set(work.keys)) > 1:
        return None
    q, k, v = dense_operands(work, call)

    def run() -> torch.Tensor:
        # Its causal mask aligns to the top left, so queries on a cached prefix go unmasked.
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return scaled_dot_product_attention(
                q, k, v, is_causal=work.queries == work.keys[0], enable_gqa=True
            )

    return run


def _flashinfer(library: Any, work: Work, call: dict[str, Any]) -> Run:
    """Its planning runs on the host, and is not timed."""
    q, k, v, lengths = call["q"], call["k_cache"], call["v_cache"], call["cache_seqlens"]
    page = k.shape[1]
    counts = (lengths + page - 1) // page
    indptr = torch.nn.functional.pad(counts.cumsum(0), (1, 0)).int()
    indices = call["page_table"][torch.arange(call["page_table"].shape[1], device=q.device) < counts[:, None]]
    scratch = torch.zeros(256 << 20, dtype=torch.uint8, device=q.device)
    if work.is_mla:
        wrapper = library.mla.BatchMLAPagedAttentionWrapper(scratch)
        shape = (work.heads, LATENT, ROTARY, page, True, (LATENT + ROTARY) ** -0.5, q.dtype, k.dtype)
        wrapper.plan(call["cu_seqlens_q"], indptr, indices, lengths, *shape)
        return functools.partial(wrapper.run, call["qv"], q, v[:, :, 0], k[:, :, 0])
    layout = (indptr, indices, (lengths - 1) % page + 1, work.heads, work.kv_heads, work.size, page)
    if work.queries == 1:
        wrapper = library.BatchDecodeWithPagedKVCacheWrapper(scratch, "NHD", use_tensor_cores=True)
        wrapper.plan(*layout, q_data_type=q.dtype)
    else:
        wrapper = library.BatchPrefillWithPagedKVCacheWrapper(scratch, "NHD")
        wrapper.plan(call["cu_seqlens_q"], *layout, causal=True, q_data_type=q.dtype)
    return functools.partial(wrapper.run, q, (k, v))


def _first_importable(*names: str) -> Any:
    for name in names:
        try:
            return importlib.import_module(name)
        except ImportError:
            continue
    return None


def available() -> dict[str, Prepare]:
    libraries = {LOCKSTEP: _flash(lockstep_attn.flash_attn_with_kvcache, 1)}
    if fa3 := _first_importable("sgl_kernel.flash_attn", "flash_attn_interface"):
        libraries[FA3_FIXED] = _flash(fa3.flash_attn_with_kvcache, 1)
        libraries[FA3_CHOSEN] = _flash(fa3.flash_attn_with_kvcache, 0)
    if flashinfer := _first_importable("flashinfer"):
        libraries[FLASHINFER] = functools.partial(_flashinfer, flashinfer)
    if torch.backends.cudnn.is_available():
        libraries[CUDNN] = _cudnn
    return libraries
