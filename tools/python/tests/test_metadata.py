"""The bindings of the transforms. The C++ tests check the transforms themselves."""

import enum

import pytest
import torch
from support import ints

from lockstep_attn import InputError, check_indices
from lockstep_attn.metadata import OPS, GraphState, transform, transform_into


class Mode(enum.IntEnum):
    DECODE = 2


@pytest.fixture
def batch(device):
    """Two requests, on pages 5, 2, 9 and 7, 1, 3 of two slots each."""
    slots = ints([[10, 11, 4, 5, 18, 19], [14, 15, 2, 3, 6, 7]], device)
    return {
        "req_to_token": slots,
        "req_pool_indices": ints([1, 0], device),
        "seq_lens": ints([3, 5], device).long(),
    }


def test_a_transform_returns_its_outputs_on_the_inputs_device(batch, device):
    built = transform(
        "fa_metadata", **batch, forward_mode=Mode.DECODE, page_size=2, seq_lens_cpu=[3, 5], encoder_lens=None
    )
    assert built["metadata.page_table"].device.type == device
    assert built["metadata.page_table"].tolist() == [[7, 1, 3], [5, 2, 9]]
    assert built["metadata.cu_seqlens_k"].tolist() == [0, 3, 8]
    assert built["metadata.max_seq_len_k"].item() == 5
    assert "fa_metadata" in OPS


def test_given_outputs_are_written_in_place(batch, device):
    fields = batch | {"forward_mode": "DECODE", "page_size": 2}
    built = transform("fa_metadata", **fields)
    batch["seq_lens"][0] = 1
    assert transform("fa_metadata", **fields, **built)["metadata.page_table"] is built["metadata.page_table"]
    assert built["metadata.cu_seqlens_k"].tolist() == [0, 1, 6]
    batch["seq_lens"][0] = 2
    transform_into("fa_metadata", **fields, **built)
    assert built["metadata.cu_seqlens_k"].tolist() == [0, 2, 7]


def test_an_output_starts_from_its_fill_value(batch):
    lengths = batch.pop("seq_lens")
    built = transform("flashmla_kv_indices", **batch, page_kernel_lens=lengths, page_size=2)
    assert built["kv_indices"].tolist() == [[7, 1, -1], [5, 2, 9]]


def test_graph_state_refills_the_views_that_it_gave(batch, device):
    state = GraphState("fa_metadata", device, forward_mode="DECODE", max_bs=4, page_size=2, context_len=6)
    views = state.capture(2)
    state.replay(**batch, raw_bs=2)
    del state
    assert views["metadata.cache_seqlens_int32"].tolist() == [3, 5]
    assert views["metadata.page_table"][1].tolist() == [5, 2, 9]


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
def test_a_replay_can_live_in_a_graph(batch, device):
    state = GraphState("fa_metadata", device, forward_mode="DECODE", max_bs=2, page_size=2, context_len=6)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        state.replay(**batch)
    batch["seq_lens"][1] = 2
    graph.replay()
    assert state.capture(2)["metadata.cu_seqlens_k"].tolist() == [0, 3, 5]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"page_sise": 2}, "page_sise is not a field of fa_metadata"),
        ({"page_size": 2.5}, "page_size is 2.5"),
        ({"seq_lens": [3, 5]}, "seq_lens is a list"),
        ({"forward_mode": "PREFILL"}, "PREFILL"),
    ],
)
def test_a_bad_field_is_named(batch, change, message):
    with pytest.raises(InputError, match=message):
        transform("fa_metadata", **batch | {"forward_mode": "DECODE", "page_size": 2} | change)


def test_a_bad_value_raises_by_the_time_the_indices_are_checked(batch):
    def run():
        transform("fa_metadata", **batch, forward_mode="DECODE", page_size=2)
        check_indices()

    batch["req_pool_indices"][0] = 9
    with pytest.raises(InputError, match=r"req_pool_indices\[0\] is 9"):
        run()
