"""SGLang's own FlashAttention backend, calling Lockstep's three functions in place of its kernels."""

import pytest
from sglang_classes import flashattention_backend
from sglang_passes import NEW_TOKENS, Graph, Pass
from sglang_server import STEPS, Server
from support import assert_close, same_bits

import lockstep_attn


@pytest.fixture(autouse=True)
def _lockstep_kernels(monkeypatch):
    for name in ("flash_attn_with_kvcache", "flash_attn_varlen_func"):
        monkeypatch.setattr(flashattention_backend, name, getattr(lockstep_attn, name))
        monkeypatch.setattr(flashattention_backend, f"{name}_fa3", getattr(lockstep_attn, name))
    monkeypatch.setattr(flashattention_backend, "merge_state_v2", lockstep_attn.merge_state_v2)


def backend_for(server, mode):
    if mode == "DRAFT_DECODE":
        return flashattention_backend.FlashAttentionMultiStepBackend(server.runner, server.topk, STEPS)
    return flashattention_backend.FlashAttentionBackend(server.runner)


@pytest.mark.parametrize("page", [1, 4])
@pytest.mark.parametrize("mode", [*NEW_TOKENS, "TARGET_VERIFY", "DRAFT_DECODE"])
def test_each_query_has_the_bits_of_decoding_it_alone(device, mode, page):
    server = Server(["full", "capped", "sinks", "window"], device=device, page=page, cache="two pools")
    assert same_bits(*Pass(server, mode).run(backend_for(server, mode)))


@pytest.mark.parametrize("mode", ["DECODE", "TARGET_VERIFY"])
def test_its_graph_buffers(mode):
    server = Server(["full", "window"], page=4)
    step = Pass(server, mode)
    assert same_bits(*Graph(backend_for(server, mode), step).run(step))


@pytest.mark.parametrize("page", [1, 4])
@pytest.mark.parametrize("mode", ["TARGET_VERIFY", "DRAFT_DECODE"])
def test_its_cascade_merges_two_passes(device, mode, page):
    server = Server(["full", "capped"], device=device, page=page, topk=2)
    assert_close(*Pass(server, mode).run(backend_for(server, mode)))


def test_its_packed_route_for_mla():
    server = Server(["full"])
    backend = backend_for(server, "EXTEND")
    backend.use_mla = True
    step = Pass(server, "EXTEND", cached=[0, 0, 0])
    step.batch.attn_attend_prefix_cache, step.batch.attn_backend = False, backend
    backend.init_forward_metadata(step.batch)
    q, k, v = step.inputs()
    out = server.layers[0](q[0, 0], k[0, 0], v[0, 0], step.batch, save_kv_cache=False)
    assert same_bits(out.flatten(1), step.expected(q)[0, 0])


@pytest.mark.parametrize(
    ("kind", "mode", "topk"),
    [("sinks", "TARGET_VERIFY", 2), ("window", "DRAFT_DECODE", 2), ("local", "MIXED", 1)],
)
def test_these_checks_notice_its_known_faults(kind, mode, topk):
    server = Server([kind], topk=topk)
    with pytest.raises(AssertionError, match="not close"):
        assert_close(*Pass(server, mode).run(backend_for(server, mode)))
