"""Streams, graphs and the workspace."""

import pytest
import torch
from support import moved, paged_call, same_bits

from lockstep_attn import InputError, check_indices, flash_attn_with_kvcache

pytestmark = pytest.mark.gpu


def long_decode():
    return paged_call(queries=(1, 1), keys=(9000, 3000), size=128)


def captured(call):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = flash_attn_with_kvcache(**call)
    return graph, out


@pytest.mark.parametrize("make", [paged_call, long_decode])
def test_the_gpu_gives_the_cpus_bits(make):
    call = make() | {"return_softmax_lse": True}
    on_gpu, on_cpu = flash_attn_with_kvcache(**moved(call, "cuda")), flash_attn_with_kvcache(**call)
    assert all(map(same_bits, on_gpu, on_cpu))


def test_a_graph_follows_its_inputs_whichever_is_replayed_first():
    call = long_decode()
    on_gpu = moved(call, "cuda")
    graphs = [captured(on_gpu), captured(on_gpu)]
    for length, (graph, out) in zip((5000, 17), reversed(graphs), strict=True):
        call["cache_seqlens"][0] = on_gpu["cache_seqlens"][0] = length
        graph.replay()
        assert same_bits(out, flash_attn_with_kvcache(**call))


def test_streams_and_graphs_run_at_once_without_sharing_scratch():
    calls = [moved(long_decode(), "cuda") for _ in range(4)]
    expected = [flash_attn_with_kvcache(**call) for call in calls]
    graphs = [captured(call) for call in calls[:2]]
    streams = [torch.cuda.Stream() for _ in calls]
    torch.cuda.synchronize()
    results = []
    for index in [0, 1, 2, 3] * 20:
        with torch.cuda.stream(streams[index]):
            if index < len(graphs):
                graphs[index][0].replay()
                results.append((index, graphs[index][1].clone()))
            else:
                results.append((index, flash_attn_with_kvcache(**calls[index])))
    torch.cuda.synchronize()
    assert all(same_bits(out, expected[index]) for index, out in results)


def test_a_call_waits_for_earlier_work_on_the_current_stream():
    call = moved(paged_call(), "cuda")
    expected, late = flash_attn_with_kvcache(**call), torch.zeros_like(call["q"])
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(20_000_000)
        late.copy_(call["q"])
        assert same_bits(flash_attn_with_kvcache(**call | {"q": late}), expected)


def test_a_bad_page_is_reported_once_even_after_the_workspace_grows():
    call, larger = moved(paged_call(), "cuda"), moved(long_decode(), "cuda")
    call["page_table"][1, 2] = 1 << 20
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        flash_attn_with_kvcache(**call)
        flash_attn_with_kvcache(**larger)
    with pytest.raises(InputError, match="page"):
        check_indices()
    check_indices()


def test_mixed_devices_are_named():
    call = paged_call()
    with pytest.raises(InputError, match="page_table is on cpu, but q is on cuda:0"):
        flash_attn_with_kvcache(**moved(call, "cuda") | {"page_table": call["page_table"]})
