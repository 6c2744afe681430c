"""SGLang's AttentionBackend on Lockstep's serving backend."""

from typing import Any, Literal

from sglang.srt.layers.attention.base_attn_backend import AttentionBackend
from torch import Tensor

from .. import UnsupportedError
from ..serving import Layer
from . import names
from .batches import Batches

# Releases after 0.5.9 load plugins, prepare graphs through one method, and reworked their pools and drafts.
IS_PLUGIN_ERA = hasattr(AttentionBackend, "init_forward_metadata_out_graph")


class LockstepBackend(AttentionBackend):  # type: ignore[misc]
    def __init__(self, runner: Any, batches: Batches | None = None, draft_step: int | None = None) -> None:
        super().__init__()
        if IS_PLUGIN_ERA:
            _refuse_untried(runner)
        if runner.use_mla_backend:
            _choose_absorbed_mla()
        self.batches = batches or Batches(runner)
        self.draft_step = draft_step
        self.req_to_token_pool = runner.req_to_token_pool
        self.token_to_kv_pool = runner.token_to_kv_pool
        self.is_mla = runner.use_mla_backend
        self.chunk = runner.attention_chunk_size if runner.model_config.is_local_attention_model else 0

    def init_forward_metadata(self, forward_batch: Any) -> None:
        self.batches.prepare(forward_batch)

    def init_cuda_graph_state(self, max_bs: int, max_num_tokens: int) -> None:
        self.batches.max_bs = max_bs

    def get_cuda_graph_seq_len_fill_value(self) -> int:
        return 1

    def init_forward_metadata_capture_cuda_graph(
        self,
        bs: int,
        num_tokens: int,
        req_pool_indices: Tensor,
        seq_lens: Tensor,
        encoder_lens: Tensor | None,
        forward_mode: Any,
        spec_info: Any,
    ) -> None:
        self.batches.capture(bs, forward_mode.name)

    def init_forward_metadata_replay_cuda_graph(
        self,
        bs: int,
        req_pool_indices: Tensor,
        seq_lens: Tensor,
        seq_lens_sum: int,
        encoder_lens: Tensor | None,
        forward_mode: Any,
        spec_info: Any,
        seq_lens_cpu: Tensor | None,
    ) -> None:
        self.batches.replay(bs, forward_mode.name, req_pool_indices, seq_lens, encoder_lens, spec_info)

    def init_forward_metadata_out_graph(self, forward_batch: Any, in_capture: bool = False) -> None:
        batch, mode = forward_batch, forward_batch.forward_mode.name
        self.batches.capture(batch.batch_size, mode)
        if not in_capture:
            lists = (batch.req_pool_indices, batch.seq_lens, batch.encoder_lens)
            self.batches.replay(batch.batch_size, mode, *lists, batch.spec_info)

    def forward_extend(
        self,
        q: Tensor,
        k: Tensor | None,
        v: Tensor | None,
        layer: Any,
        forward_batch: Any,
        save_kv_cache: bool = True,
        q_rope: Tensor | None = None,
        k_rope: Tensor | None = None,
        sinks: Tensor | None = None,
    ) -> Tensor:
        shape = (len(q), layer.tp_q_head_num, -1)
        out: Tensor = self.batches.backend.forward(
            self._layer(layer, sinks),
            q.reshape(shape),
            k if save_kv_cache else None,
            v,
            q_rope=None if q_rope is None else q_rope.reshape(shape),
            k_rope=None if k_rope is None else k_rope.reshape(len(k_rope), 1, -1),
            out_cache_loc=self._slots(layer, forward_batch),
            step=self.draft_step or 0,
        )
        return out.flatten(1)

    forward_decode = forward_extend

    def check(self) -> None:
        """Waits for the device, and raises if a kernel met a bad length, slot or mask."""
        self.batches.backend.check()

    def _layer(self, layer: Any, sinks: Tensor | None) -> Layer:
        pool = self.token_to_kv_pool
        kind: Literal["causal", "encoder_only", "cross"] = "causal"
        if layer.is_cross_attention:
            kind = "cross"
        elif layer.attn_type.name == "ENCODER_ONLY":
            kind = "encoder_only"
        return Layer(
            pool.get_key_buffer(layer.layer_id),
            None if self.is_mla else pool.get_value_buffer(layer.layer_id),
            kind,
            layer.sliding_window_size,
            self.chunk if layer.use_irope else 0,
            layer.scaling,
            layer.logit_cap or 0.0,
            layer.xai_temperature_len,
            sinks,
            layer.v_head_dim if self.is_mla else 0,
            self.batches.mapping is not None and pool.layers_mapping[layer.layer_id][1],
            layer.k_scale,
            layer.v_scale,
        )

    def _slots(self, layer: Any, batch: Any) -> Any:
        if self.draft_step is not None and self.batches.topk > 1 and self.batches.page_size > 1:
            return None  # Follow req_to_token: SGLang's list is wrong when no request ends in mid-page.
        return batch.encoder_out_cache_loc if layer.is_cross_attention else batch.out_cache_loc


class LockstepDraftBackend:
    """The steps of a draft decode. One launch builds the metadata of them all."""

    def __init__(self, runner: Any) -> None:
        self.batches = Batches(runner)
        self.attn_backends = [LockstepBackend(runner, self.batches, i) for i in range(self.batches.steps - 1)]

    def init_forward_metadata(self, forward_batch: Any) -> None:
        self.batches.prepare(forward_batch, is_draft_decode=True)

    def init_cuda_graph_state(self, max_bs: int, max_num_tokens: int) -> None:
        self.batches.max_bs = max_bs

    def init_forward_metadata_capture_cuda_graph(self, forward_batch: Any) -> None:
        self.batches.capture(forward_batch.batch_size, "DECODE", is_draft_decode=True)

    def init_forward_metadata_replay_cuda_graph(self, forward_batch: Any, bs: int) -> None:
        self.batches.replay_draft(bs, forward_batch)


def _choose_absorbed_mla() -> None:
    """The absorbed form gives a token the same bits in a prefill as in a decode. The MHA form does not."""
    from sglang.srt.models.deepseek_common import attention_backend_handler as handlers

    for name in names():
        handlers.AttentionBackendRegistry.register(name, handlers._dispatch_mla_subtype)


def _refuse_untried(runner: Any) -> None:
    pool = runner.token_to_kv_pool
    untried = {
        "speculative decoding": not runner.spec_algorithm.is_none(),
        f"the KV pool {type(pool).__name__}": type(pool).__name__
        not in ("MHATokenToKVPool", "MLATokenToKVPool"),
        "--enable-unified-memory": runner.runner_ids.is_translating,
    }
    for what, used in untried.items():
        if used:
            raise UnsupportedError(f"the lockstep backend does not support {what} after SGLang 0.5.9")
