"""SGLang's own pools, layers and batches around a backend, with each query's true history to judge it by.

Every column of every request has its K and V drawn in advance. A pool holds NaN until they are stored.
"""

import math
from dataclasses import dataclass
from types import SimpleNamespace

import torch
from sglang_classes import (
    AttentionArch,
    AttentionType,
    MHATokenToKVPool,
    MLATokenToKVPool,
    RadixAttention,
    ReqToTokenPool,
    ServerArgs,
    SWAKVPool,
    set_global_server_args_for_scheduler,
)
from support import normal

import lockstep_attn

REQUESTS, CONTEXT, HEADS = 5, 256, 4
STEPS, WINDOW, CHUNK = 3, 9, 16

LAYERS = {
    "full": {},
    "capped": {"logit_cap": 2.0},
    "sinks": {},
    "tempered": {},
    "window": {"sliding_window_size": WINDOW},
    "local": {"use_irope": True},
    "encoder": {"attn_type": AttentionType.ENCODER_ONLY},
    "encoder window": {"attn_type": AttentionType.ENCODER_ONLY, "sliding_window_size": WINDOW},
    "cross": {"is_cross_attention": True},
}


@dataclass
class Query:
    request: int
    history: list[int]
    """Columns of req_to_token. The last is the query's own."""


class Server:
    def __init__(self, kinds, device="cpu", page=1, topk=1, cache="plain"):
        """`cache` is plain, fp8, mla or two pools."""
        self.kinds, self.device, self.page, self.topk, self.cache = kinds, device, page, topk, cache
        self.draft_tokens = STEPS + 1 if topk == 1 else 6
        self.kv_heads, self.k_size, self.v_size = (1, 576, 512) if cache == "mla" else (2, 64, 64)
        self.dtype = torch.float8_e4m3fn if cache == "fp8" else torch.bfloat16
        self.sinks = normal(HEADS, device=device)
        self.layers = [self._layer(index, kind) for index, kind in enumerate(kinds)]
        self.k = normal(len(kinds), REQUESTS, CONTEXT, self.kv_heads, self.k_size, device=device)
        self.v = self.k[..., :512] if cache == "mla" else normal(*self.k.shape, device=device)
        self.requests = ReqToTokenPool(REQUESTS, CONTEXT, device, False)
        self.slots = self.requests.req_to_token.copy_(self._shuffled_slots().view(REQUESTS, CONTEXT)).long()
        self.pool = self._pool()
        for layer in self.layers:
            for buffer in self.pool.get_kv_buffer(layer.layer_id):
                buffer.fill_(math.nan)
        self.runner = self._runner()

    def _shuffled_slots(self):
        pages = torch.randperm(REQUESTS * CONTEXT // self.page) + 1
        return (pages[:, None] * self.page + torch.arange(self.page)).flatten()

    def _layer(self, index, kind):
        layer = RadixAttention(
            HEADS, self.k_size, 0.1, self.kv_heads, index, v_head_dim=self.v_size, **LAYERS[kind]
        )
        if kind == "tempered":
            layer.xai_temperature_len = 8
        if self.cache == "fp8":
            layer.k_scale, layer.v_scale = torch.tensor([0.5, 2.0], device=self.device)
        return layer

    def _pool(self):
        size, count = REQUESTS * CONTEXT, len(self.kinds)
        if self.cache == "mla":
            return MLATokenToKVPool(size, self.page, self.dtype, 512, 64, count, self.device, False)
        shape = (self.page, self.dtype, self.kv_heads, self.k_size)
        if self.cache != "two pools":
            return MHATokenToKVPool(size, *shape, count, self.device, False)
        windowed = [i for i, kind in enumerate(self.kinds) if kind in ("window", "local")]
        pool = SWAKVPool(
            size, size, *shape, windowed, sorted({*range(count)} - {*windowed}), False, self.device
        )
        mapping = torch.cat([torch.arange(self.page), self._shuffled_slots(), torch.tensor([-1])])
        pool.register_mapping(mapping.to(self.device))
        return pool

    def _runner(self):
        args = ServerArgs(
            model_path="dummy",
            kv_cache_dtype="fp8_e4m3" if self.cache == "fp8" else "auto",
            speculative_eagle_topk=self.topk,
            speculative_num_steps=STEPS,
            speculative_num_draft_tokens=self.draft_tokens,
        )
        set_global_server_args_for_scheduler(args)
        config = SimpleNamespace(
            context_len=CONTEXT,
            is_encoder_decoder="cross" in self.kinds,
            is_local_attention_model="local" in self.kinds,
            attention_arch=AttentionArch.MLA if self.cache == "mla" else AttentionArch.MHA,
        )
        return SimpleNamespace(
            server_args=args,
            model_config=config,
            device=self.device,
            page_size=self.page,
            kv_cache_dtype=self.dtype,
            use_mla_backend=self.cache == "mla",
            req_to_token_pool=self.requests,
            token_to_kv_pool=self.pool,
            sliding_window_size=WINDOW if "window" in self.kinds else None,
            attention_chunk_size=CHUNK if "local" in self.kinds else None,
        )

    def stored(self, layer, request, columns):
        """K and V as the cache holds them."""
        k, v = self.k[layer.layer_id, request, columns], self.v[layer.layer_id, request, columns]
        if self.cache != "fp8":
            return k, v
        return (k / layer.k_scale).to(self.dtype), (v / layer.v_scale).to(self.dtype)

    def preload(self, request, columns, to_columns=None):
        for layer in self.layers:
            slots = self.slots[request, columns if to_columns is None else to_columns]
            if self.cache == "two pools" and self.pool.layers_mapping[layer.layer_id][1]:
                slots = self.pool.full_to_swa_index_mapping[slots]
            buffers = self.pool.get_kv_buffer(layer.layer_id)
            for buffer, rows in zip(buffers, self.stored(layer, request, columns), strict=True):
                buffer.view(torch.uint8)[slots] = rows.view(torch.uint8)

    def expected(self, layer, q, query, source, length):
        """One query decoded alone. `source` counts its encoder's tokens, and `length` all of its own."""
        kind, columns = self.kinds[layer.layer_id], query.history
        options = {
            "capped": {"softcap": 2.0},
            "sinks": {"sinks": self.sinks},
            "tempered": {"xai_temperature_len": 8},
            "window": {"window_size": (WINDOW, 0)},
            "local": {"attention_chunk": CHUNK},
            "encoder window": {"window_size": (WINDOW, WINDOW)},
        }.get(kind, {})
        if kind.startswith("encoder"):
            options["query_offsets"] = torch.tensor([len(columns) - 1], device=self.device)
            columns = list(range(length))
        k, v = self.stored(layer, query.request, list(range(source)) if kind == "cross" else columns)
        operands = (q.view(1, 1, HEADS, -1), k[None], k[None, ..., :512] if self.cache == "mla" else v[None])
        scales = {"k_descale": layer.k_scale, "v_descale": layer.v_scale}
        return lockstep_attn.attention(*operands, softmax_scale=0.1, **options, **scales).flatten()
