"""The serving backend: prepare a batch once, then run each layer. docs/backend.md describes the fields."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from . import _core


class Layer(NamedTuple):
    """A cache is [slots, heads, size] or [pages, page size, heads, size]."""

    k_cache: Tensor
    v_cache: Tensor | None = None
    kind: Literal["causal", "encoder_only", "cross"] = "causal"
    sliding_window_size: int = -1
    attention_chunk_size: int = 0
    scaling: float | None = None
    logit_cap: float = 0.0
    xai_temperature_len: int = 0
    sinks: Tensor | None = None
    latent_size: int = 0
    """MLA: each row of k_cache has this many latent columns, then the rotary ones. There is no v_cache."""
    in_window_pool: bool = False
    k_scale: Tensor | None = None
    v_scale: Tensor | None = None


def new_workspace(device: torch.device) -> Tensor | None:
    """Scratch memory that suits every call. Backends that never run at once may share it."""
    size = _core.max_workspace_bytes()
    return torch.zeros(size, dtype=torch.uint8, device=device) if device.type == "cuda" else None


class Backend:
    """It holds one prepared batch at a time, and its calls belong on one stream at a time."""

    def __init__(
        self, req_to_token: Tensor, page_size: int, workspace: Tensor | None = None, **config: Any
    ) -> None:
        self._table = req_to_token
        self._config = {"req_to_token": req_to_token, "page_size": page_size, **config}
        self._workspace = new_workspace(req_to_token.device) if workspace is None else workspace
        self._backend = _core.Backend(req_to_token, self._config, self._workspace)

    def prepare(self, **batch: Any) -> None:
        """Builds an eager batch's metadata."""
        self._backend.prepare(self._table, batch)

    def init_graph_state(self, max_bs: int, **mode: Any) -> None:
        """Allocates the graph buffers of the mode that `forward_mode` and `is_draft_decode` name."""
        self._backend.init_graph_state(self._table, mode, max_bs)

    def capture(self, bs: int, **mode: Any) -> None:
        """Makes the prepared batch `bs` rows of those buffers, so that a graph can capture `forward`."""
        self._backend.capture(self._table, mode, bs)

    def replay(self, **batch: Any) -> None:
        """Refills the buffers for a padded batch whose first `raw_bs` requests are real."""
        self._backend.replay(self._table, batch)

    def forward(
        self,
        layer: Layer,
        q: Tensor,
        k: Tensor | None = None,
        v: Tensor | None = None,
        *,
        q_rope: Tensor | None = None,
        k_rope: Tensor | None = None,
        out_cache_loc: Tensor | None = None,
        step: int = 0,
        return_softmax_lse: bool = False,
        out: Tensor | None = None,
    ) -> Any:
        """Stores any new `k` and `v`, then attends to the cache. All are [tokens, heads, size].

        They go to `out_cache_loc` or, by default, where req_to_token says. Rows of `q` past the batch's
        queries are not computed.
        """
        operands = (q, k, v, q_rope, k_rope, out_cache_loc)
        return self._backend.forward(layer, *operands, step, out, return_softmax_lse)

    def check(self) -> None:
        """Waits for the device, and raises if a kernel met a bad value since the last check."""
        self._backend.check(self._table)


def store_kv(
    loc: Tensor,
    k: Tensor,
    v: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
) -> None:
    """Writes token i to slot `loc[i]`, or skips it if that is -1. Scales apply only if the types differ."""
    _core.store_kv(loc, k, v, k_cache, v_cache, k_scale, v_scale)


def copy_partial_pages(caches: Sequence[tuple[Tensor, bool]], **batch: Any) -> None:
    """Copies each request's partial page to its draft branches. A cache comes with its `in_window_pool`."""
    _core.copy_partial_pages(batch, caches)


def move_accepted_paths(caches: Sequence[tuple[Tensor, bool]], **batch: Any) -> None:
    """Moves the K/V of the nodes in `accept_index` to the columns that follow `seq_lens`."""
    _core.move_accepted_paths(batch, caches)
