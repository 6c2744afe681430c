"""Importing this module registers `attn_implementation="lockstep"` with Hugging Face Transformers.

It takes the masks that Transformers makes for SDPA, and turns padding, causality and windows back into
lengths and offsets. The kernels then skip what is masked, and padding does not change a row's bits.
"""

from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary
from transformers import AttentionInterface
from transformers.masking_utils import AttentionMaskInterface, sdpa_mask

from . import InputError, UnsupportedError, attention

NAME = "lockstep"

# Layers share a mask, so only the first reads it. It does so in every pass, as the mask may have changed.
_known_masks: Any = WeakTensorKeyDictionary()


def _visible(mask: Tensor, shape: tuple[int, int, int]) -> Tensor:
    """[batch, queries, keys] of bool."""
    if mask.dim() != 4 or mask.shape[1] != 1:
        raise UnsupportedError(f"attention_mask has shape {list(mask.shape)}; it must be [batch, 1, q, k]")
    mask = mask[:, 0, :, : shape[2]]
    if mask.dtype != torch.bool:
        if not ((mask == 0) | (mask <= torch.finfo(mask.dtype).min / 2)).all():
            raise UnsupportedError("attention_mask holds a bias; only hiding keys is supported")
        mask = mask == 0
    return mask.expand(shape)


def _as_band(visible: Tensor) -> dict[str, Any] | None:
    """Arguments under which each query sees just what `visible` says, if one band can express that."""
    _, queries, keys = visible.shape
    count = visible.sum(-1)
    blind = count == 0
    first = visible.view(torch.uint8).argmax(-1).masked_fill(blind, keys)
    end = (keys - visible.flip(-1).view(torch.uint8).argmax(-1)).masked_fill(blind, 0)
    length = end.amax(-1, keepdim=True)
    pad = first.amin(-1, keepdim=True).minimum(length)

    def matches(low: Tensor, high: Tensor) -> bool:
        low, high = low.maximum(pad), high.minimum(length)
        exact = (first == low) & (end == high) & (count == high - low)
        return bool(torch.where(blind, high <= low, exact).all())

    band: dict[str, Any] = {"cache_leftpad": pad[:, 0], "cache_seqlens": length[:, 0]}
    if matches(pad, length):
        return band
    index = torch.arange(queries, device=visible.device)
    start = (end - 1 - index).masked_fill(blind, -queries).amax(-1, keepdim=True)
    position = start + index
    left = int((position - first).masked_fill(blind | (first == pad), -1).amax())
    if not matches(position - left if left >= 0 else pad, position + 1):
        return None
    band |= {"causal": True, "window_size": (left, 0)}
    if (start + queries == length).all():
        return band
    return band | {"query_offsets": (start - pad)[:, 0]} if (start >= pad).all() else None


def mask_arguments(mask: Tensor, shape: tuple[int, int, int], layer: torch.nn.Module) -> dict[str, Any]:
    """The keywords of `attention` that stand for a mask over (batch, queries, keys)."""
    known_shape, reader, arguments = _known_masks.get(mask, (None, None, {}))
    if known_shape != shape or reader == id(layer):
        visible = _visible(mask, shape)
        arguments = _as_band(visible) or {
            "custom_mask": visible.clone(memory_format=torch.contiguous_format).view(-1),
            "mask_indptr": torch.arange(shape[0] + 1, device=mask.device) * (shape[1] * shape[2]),
        }
        _known_masks[mask] = (shape, id(layer), arguments)
    return dict(arguments)


class _ForwardOnly(torch.autograd.Function):
    """Makes a backward pass fail, where it would otherwise leave out attention's gradient."""

    @staticmethod
    def forward(_context: Any, out: Tensor, *_inputs: Tensor) -> Tensor:
        return out.view_as(out)

    @staticmethod
    def backward(_context: Any, *_gradients: Tensor) -> NoReturn:
        raise UnsupportedError("lockstep attention has no backward pass")


def attention_forward(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    """Takes [batch, heads, tokens, size] and returns [batch, tokens, heads, size]."""
    if dropout:
        raise UnsupportedError(f"dropout is {dropout}; it is not supported, so call model.eval()")
    for name in ("position_bias", "head_mask", "alibi", "cache"):
        if others.get(name) is not None:
            raise UnsupportedError(f"{name} is not supported by lockstep attention")
    if others.get("output_attentions"):
        raise UnsupportedError("output_attentions is not supported: no matrix of weights is ever formed")
    if query.dtype == torch.float32:
        raise InputError("query has type float32; load the model with dtype=torch.bfloat16 or torch.float16")

    q, k, v = query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2)
    batch, queries = q.shape[:2]
    arguments: dict[str, Any] = {}
    if attention_mask is not None:
        arguments = mask_arguments(attention_mask, (batch, queries, k.shape[1]), module)
    elif queries > 1 and (getattr(module, "is_causal", True) if is_causal is None else is_causal):
        # With no mask, further keys are the unused part of a static cache.
        k, v, arguments = k[:, :queries], v[:, :queries], {"causal": True}
    out = attention(q, k, v, softmax_scale=scaling, softcap=softcap or 0.0, sinks=s_aux, **arguments)
    if torch.is_grad_enabled() and (q.requires_grad or k.requires_grad or v.requires_grad):
        out = _ForwardOnly.apply(out, q, k, v)  # type: ignore[no-untyped-call, unused-ignore]
    return out, None


AttentionInterface.register(NAME, torch.compiler.disable(attention_forward))
AttentionMaskInterface.register(NAME, sdpa_mask)
