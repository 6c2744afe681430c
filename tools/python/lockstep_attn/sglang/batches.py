"""SGLang's batches as the serving backend's fields."""

import functools
from typing import Any

import torch
from torch import Tensor

from .. import UnsupportedError
from ..serving import Backend, new_workspace

_shared_workspace = functools.cache(new_workspace)


class Batches:
    """The metadata of one model runner's current batch. All steps of a draft share one."""

    def __init__(self, runner: Any) -> None:
        args, table = runner.server_args, runner.req_to_token_pool.req_to_token
        self.topk = args.speculative_eagle_topk or 1
        self.steps = args.speculative_num_steps
        self.draft_tokens = args.speculative_num_draft_tokens
        self.page_size = runner.page_size
        self.mapping = _window_mapping(runner.token_to_kv_pool)
        self.max_bs = 0
        self._graph_modes: set[tuple[str, bool]] = set()
        own_stream = getattr(runner, "init_new_workspace", False)
        self.backend = Backend(
            table,
            self.page_size,
            None if own_stream else _shared_workspace(table.device),
            full_to_swa_index_mapping=self.mapping,
            is_encoder_decoder=runner.model_config.is_encoder_decoder,
            speculative_eagle_topk=self.topk,
            speculative_num_steps=self.steps,
            speculative_num_draft_tokens=self.draft_tokens,
        )

    def prepare(self, batch: Any, is_draft_decode: bool = False) -> None:
        mode = batch.forward_mode.name
        if mode == "IDLE":
            return  # SGLang runs no attention on an idle rank.
        fields = {name: getattr(batch, name) for name in ("req_pool_indices", "seq_lens", "seq_lens_cpu")}
        if batch.encoder_lens is not None:
            fields |= {"encoder_lens": batch.encoder_lens, "encoder_lens_cpu": batch.encoder_lens_cpu}
        if mode not in ("DECODE", "TARGET_VERIFY"):
            fields |= {name: getattr(batch, name) for name in ("extend_seq_lens", "extend_seq_lens_cpu")}
        if mode == "TARGET_VERIFY" and self.topk > 1:
            lengths = batch.seq_lens if batch.seq_lens_cpu is None else batch.seq_lens_cpu
            size = self.draft_tokens * (int(lengths.sum()) + len(lengths) * self.draft_tokens)
            fields["custom_mask"] = batch.spec_info.custom_mask[:size]
        self.backend.prepare(forward_mode=mode, is_draft_decode=is_draft_decode, **fields)

    def capture(self, bs: int, mode: str, is_draft_decode: bool = False) -> None:
        """Points the layers at the first `bs` rows of the mode's graph buffers."""
        mode = "DECODE" if mode == "IDLE" else mode
        if (mode, is_draft_decode) not in self._graph_modes:
            self.backend.init_graph_state(self.max_bs, forward_mode=mode, is_draft_decode=is_draft_decode)
            self._graph_modes.add((mode, is_draft_decode))
        self.backend.capture(bs, forward_mode=mode, is_draft_decode=is_draft_decode)

    def replay(
        self, bs: int, mode: str, rows: Tensor, lengths: Tensor, encoder_lens: Tensor | None, spec_info: Any
    ) -> None:
        """SGLang does not say which requests are padding. Those read another's first keys, harmlessly."""
        fields: dict[str, Any] = {
            "req_pool_indices": rows[:bs],
            "seq_lens": lengths[:bs],
            "encoder_lens": encoder_lens,
        }
        if mode == "TARGET_VERIFY" and self.topk > 1:
            real = spec_info.draft_token.numel() // self.draft_tokens
            fields |= {"custom_mask": spec_info.custom_mask, "raw_bs": real}
        elif mode.startswith("DRAFT_EXTEND"):
            counts = (
                spec_info.accept_length if mode == "DRAFT_EXTEND" else spec_info.extend_seq_lens_tensor
            )[:bs]
            fields |= {"extend_seq_lens": counts, "seq_lens": torch.maximum(lengths[:bs], counts)}
        self.backend.replay(forward_mode=mode, **fields)

    def replay_draft(self, bs: int, batch: Any) -> None:
        self.backend.replay(
            forward_mode="DECODE",
            is_draft_decode=True,
            req_pool_indices=batch.req_pool_indices[:bs],
            seq_lens=batch.seq_lens[:bs],
            raw_bs=batch.out_cache_loc.numel() // (self.topk * self.steps),
        )


def _window_mapping(pool: Any) -> Tensor | None:
    if not getattr(pool, "swa_layer_nums", 0):
        return None
    mapping: Tensor | None = pool.full_to_swa_index_mapping
    if mapping is None:
        raise UnsupportedError("the KV pool has window layers, but no full_to_swa_index_mapping yet")
    return mapping
