"""The comparison script's inputs and reports. Nothing is timed here."""

import pytest
import torch
from support import assert_close

from lockstep_attn import flash_attn_with_kvcache
from tools.peers.chart import draw
from tools.peers.results import RECORDED, WORK, Results, Timing
from tools.peers.work import Work, dense_operands, paged_call


def test_the_paged_and_dense_inputs_are_the_same_work():
    work = Work("prefill", "small", (40, 40), queries=40, heads=4, kv_heads=2)
    call = paged_call(work, 16, "cpu")
    q, k, v = (operand.float() for operand in dense_operands(work, call))
    dense = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
    assert_close(flash_attn_with_kvcache(**call), dense.transpose(1, 2).flatten(0, 1))
    assert work.operations == 4 * 128 * 4 * 2 * (40 * 41 // 2)


def test_recorded_times_are_labelled_and_give_way_to_measured_ones(tmp_path):
    assert {timing.work for timing in Results.read(RECORDED).timings} <= set(WORK)
    ours = [Timing("decode 1x32k", 64, "Lockstep", 60.0), Timing("prefill 2x8k", 64, "Lockstep", 2000.0)]
    Results("card", "software", ours).write(tmp_path / "times.json")
    results = Results.read(tmp_path / "times.json").with_recorded_fa3()
    assert "| decode 1x32k | 64 | 60.0 | 395.5 | 57.2 |" in results.tables()
    assert [t.figure for t in results.select(prefill=True)] == pytest.approx([549.8, 637], abs=0.1)
    draw(results, 64, tmp_path / "chart.svg")
    assert "FA3 num_splits=1 (recorded)" in (tmp_path / "chart.svg").read_text()
    measured = Results("card", "software", [*ours, Timing("decode 1x32k", 64, "FA3 num_splits=1", 400.0)])
    assert "recorded" not in measured.with_recorded_fa3().tables()
