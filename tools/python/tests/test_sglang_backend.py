"""The `lockstep` backend, made by SGLang's registries and driven through its layers and batches.

In every mode a query must get the bits of decoding its true history alone.
"""

import argparse
import importlib.metadata

import pytest
import torch
from sglang_classes import DraftBackendFactory, ServerArgs, attention_backend_handler, attention_registry
from sglang_passes import NEW_TOKENS, Graph, Pass
from sglang_server import STEPS, Server
from support import normal, same_bits

import lockstep_attn.sglang

lockstep_attn.sglang.register()

DECODER_LAYERS = ["full", "capped", "sinks", "tempered", "window", "local"]
CHAINS = [(mode, 1) for mode in [*NEW_TOKENS, "TARGET_VERIFY", "DRAFT_DECODE"]]
MODES = [*CHAINS, ("TARGET_VERIFY", 2), ("DRAFT_DECODE", 2)]
GRAPH_MODES = [(mode, topk) for mode, topk in MODES if mode not in ("EXTEND", "MIXED", "SPLIT_PREFILL")]
CACHES = {
    "plain": DECODER_LAYERS,
    "two pools": ["full", "window", "local"],
    "fp8": ["full", "window"],
    "mla": ["full", "sinks", "window"],
}


def backend_for(server, mode):
    args = server.runner.server_args
    args.attention_backend = "lockstep"
    if not mode.startswith("DRAFT"):
        return attention_registry.ATTENTION_BACKENDS["lockstep"](server.runner)
    factory = DraftBackendFactory(args, server.runner, server.topk, STEPS)
    return (
        factory.create_decode_backend() if mode == "DRAFT_DECODE" else factory.create_draft_extend_backend()
    )


def check(backend):
    getattr(backend, "attn_backends", [backend])[0].check()


@pytest.mark.parametrize(("cache", "page"), [("plain", 1), *((cache, 4) for cache in CACHES)])
@pytest.mark.parametrize(("mode", "topk"), MODES)
def test_eager(device, mode, topk, cache, page):
    server = Server(CACHES[cache], device, page, topk, cache)
    backend = backend_for(server, mode)
    assert same_bits(*Pass(server, mode).run(backend))
    check(backend)


@pytest.mark.parametrize(("cache", "page"), [("plain", 1), ("two pools", 4), ("mla", 4)])
@pytest.mark.parametrize(("mode", "topk"), GRAPH_MODES)
def test_graphs_whose_padding_points_at_a_live_request(device, mode, topk, cache, page):
    server = Server(CACHES[cache], device, page, topk, cache)
    backend = backend_for(server, mode)
    graph = Graph(backend, Pass(server, mode))
    assert same_bits(*graph.run(Pass(server, mode)))
    assert same_bits(*graph.run(Pass(server, mode, rows=[4], cached=[18])))
    check(backend)


@pytest.mark.parametrize("page", [1, 4])
def test_encoders_of_different_lengths(device, page):
    server = Server(["full", "cross"], device, page)
    backend = backend_for(server, "DECODE")
    for mode in ("EXTEND", "DECODE"):
        assert same_bits(*Pass(server, mode).run(backend))
    assert same_bits(*Graph(backend, Pass(server, "DECODE")).run(Pass(server, "DECODE")))


def test_a_cross_layer_stores_the_encoders_tokens():
    server = Server(["cross"])
    step, backend = Pass(server, "EXTEND", rows=[3], cached=[0]), backend_for(server, "EXTEND")
    step.batch.attn_backend, step.batch.encoder_out_cache_loc = backend, server.slots[3, :5]
    backend.init_forward_metadata(step.batch)
    q = step.inputs()[0]
    out = server.layers[0](q[0, 0], server.k[0, 3, :5], server.v[0, 3, :5], step.batch)
    assert same_bits(out, step.expected(q)[0, 0])


def test_encoder_only_layers(device):
    server = Server(["encoder", "encoder window"], device)
    assert same_bits(*Pass(server, "EXTEND", cached=[0, 0, 0]).run(backend_for(server, "EXTEND")))


def test_drafts_on_whole_pages_ignore_sglangs_uncompacted_slots(device):
    server = Server(["full"], device, page=4, topk=2)
    step = Pass(server, "DRAFT_DECODE", rows=[1], cached=[8])
    step.batch.out_cache_loc = server.slots[1, 8 : 8 + 2 * STEPS]
    assert same_bits(*step.run(backend_for(server, "DRAFT_DECODE")))


def test_mla_with_its_rotary_parts_apart_and_padded_rows(device):
    server = Server(["full"], device, cache="mla")
    step, backend = Pass(server, "MIXED"), backend_for(server, "MIXED")
    step.preload()
    step.batch.attn_backend = backend
    step.batch.out_cache_loc = torch.nn.functional.pad(step.batch.out_cache_loc, (0, 2))
    backend.init_forward_metadata(step.batch)
    queries, keys, _ = step.inputs()
    q, k = (torch.cat([x, x[:2]]) for x in (queries[0, 0].unflatten(1, (-1, 576)), keys[0, 0]))
    out = server.layers[0](
        q[..., :512], k[..., :512], k[..., :512], step.batch, q_rope=q[..., 512:], k_rope=k[..., 512:]
    )
    assert same_bits(out[:-2], step.expected(queries)[0, 0])
    handler = attention_backend_handler.AttentionBackendRegistry.get_handler("lockstep")
    assert handler(object(), step.batch).name == "MLA"


def test_an_idle_batch():
    server = Server(["full"])
    batch, backend = Pass(server, "DECODE").batch, backend_for(server, "IDLE")
    batch.forward_mode, batch.attn_backend = type(batch.forward_mode).IDLE, backend
    batch.seq_lens = batch.req_pool_indices = batch.out_cache_loc = batch.seq_lens[:0]
    backend.init_forward_metadata(batch)
    assert server.layers[0](normal(0, 256), None, None, batch).shape == (0, 256)


def test_the_command_line_takes_the_name():
    parser = argparse.ArgumentParser()
    ServerArgs.add_cli_args(parser)
    assert (
        parser.parse_args(["--model-path=x", "--attention-backend=lockstep"]).attention_backend == "lockstep"
    )


def test_it_can_stand_in_for_fa3(monkeypatch):
    server = Server(["full"], topk=2)
    server.runner.server_args.attention_backend = "fa3"
    factory = DraftBackendFactory(server.runner.server_args, server.runner, 2, STEPS)
    assert type(factory.create_decode_backend()).__name__ == "FlashAttentionMultiStepBackend"
    monkeypatch.setenv("LOCKSTEP_REPLACES_FA3", "1")
    assert type(factory.create_decode_backend()).__name__ == "LockstepDraftBackend"


def test_the_wheel_publishes_the_plugin():
    plugins = importlib.metadata.entry_points(group="sglang.srt.plugins", name="lockstep")
    assert [plugin.load() for plugin in plugins] == [lockstep_attn.sglang.register]
