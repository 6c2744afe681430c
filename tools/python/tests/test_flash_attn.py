import inspect
import math

import pytest
import torch
from support import assert_close, band, histories, ints, normal, packed_call, paged_call, plain, same_bits

from lockstep_attn import InputError, UnsupportedError, flash_attn_varlen_func, flash_attn_with_kvcache


def test_the_parameters_are_in_sglangs_order():
    assert " ".join(inspect.signature(flash_attn_with_kvcache).parameters) == (
        "q k_cache v_cache k v qv rotary_cos rotary_sin cache_seqlens cache_batch_idx cache_leftpad "
        "page_table cu_seqlens_q cu_seqlens_k_new max_seqlen_q rotary_seqlens q_descale k_descale v_descale "
        "softmax_scale causal window_size attention_chunk softcap rotary_interleaved scheduler_metadata "
        "num_splits pack_gqa only_qv sm_margin return_softmax_lse sinks score_mod aux_tensors ver out"
    )
    assert " ".join(inspect.signature(flash_attn_varlen_func).parameters) == (
        "q k v cu_seqlens_q cu_seqlens_k max_seqlen_q max_seqlen_k seqused_q seqused_k page_table "
        "softmax_scale causal qv q_descale k_descale v_descale window_size attention_chunk softcap "
        "num_splits pack_gqa only_qv sm_margin return_softmax_lse sinks score_mod aux_tensors ver out"
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(
    ("options", "mask", "scores"),
    [
        ({}, {"right": 0}, {}),
        ({"causal": False, "softmax_scale": 0.3}, {}, {"scale": 0.3}),
        ({"window_size": (17, 0), "softcap": 2}, {"left": 17, "right": 0}, {"softcap": 2}),
        ({"causal": False, "window_size": [3, 2], "ver": 4}, {"left": 3, "right": 2}, {}),
        ({"attention_chunk": 32, "num_splits": 3}, {"right": 0, "chunk": 32}, {}),
    ],
)
def test_both_functions_compute_attention(device, dtype, options, mask, scores):
    call, sinks = paged_call(dtype=dtype, device=device), normal(4, device=device)
    options = options | {"sinks": sinks, "return_softmax_lse": True}
    out, lse, *_ = flash_attn_with_kvcache(**call | options)
    sequences = zip(
        call["q"].split([5, 1, 40]), histories(call, "k_cache"), histories(call, "v_cache"), strict=True
    )
    exact = [plain(q, k, v, band(len(q), len(k), **mask), sinks=sinks, **scores) for q, k, v in sequences]
    assert (out.dtype, lse.dtype) == (dtype, torch.float32)
    assert_close(out, torch.cat([o for o, _ in exact]))
    assert_close(lse, torch.cat([s for _, s in exact], 1))
    packed_out, packed_lse, *_ = flash_attn_varlen_func(**packed_call(call) | options)
    assert same_bits(packed_out, out)
    assert same_bits(packed_lse, lse)


def test_varlen_takes_a_page_table(device):
    call = paged_call(device=device)
    paged = packed_call(call) | {"k": call["k_cache"], "v": call["v_cache"], "page_table": call["page_table"]}
    expected = flash_attn_with_kvcache(**call)
    assert same_bits(flash_attn_varlen_func(**paged), expected)
    by_lengths = paged | {"cu_seqlens_k": None, "seqused_k": call["cache_seqlens"]}
    assert same_bits(flash_attn_varlen_func(**by_lengths), expected)


def test_a_dense_cache_with_one_length_rows_and_padding(device):
    q, k, v = normal(2, 3, 4, 64, device=device), *normal(2, 5, 50, 2, 64, device=device)
    rows, pads = ints([4, 1], device), ints([0, 7], device)
    out, lse = flash_attn_with_kvcache(
        q, k, v, cache_seqlens=30, cache_batch_idx=rows, cache_leftpad=pads, return_softmax_lse=True
    )
    assert lse.shape == (2, 4, 3)
    assert_close(out[0], plain(q[0], k[4, :30], v[4, :30], band(3, 30))[0])
    assert_close(out[1], plain(q[1], k[1, 7:30], v[1, 7:30], band(3, 23))[0])


def test_a_page_table_without_lengths_is_read_whole(device):
    call = paged_call(device=device)
    whole = flash_attn_with_kvcache(**call | {"cache_seqlens": call["page_table"].shape[1] * 16})
    assert same_bits(flash_attn_with_kvcache(**call | {"cache_seqlens": None}), whole)


def test_mla_and_fp8(device):
    q, cache = normal(1, 2, 16, 576, device=device), normal(1, 90, 1, 576, device=device)
    out = flash_attn_with_kvcache(q[..., 512:], cache[..., 512:], cache[..., :512], qv=q[..., :512])
    assert_close(out[0], plain(q[0], cache[0], cache[0, ..., :512], band(2, 90))[0])

    q, k, v = (normal(1, n, 2, 64, dtype=torch.float8_e4m3fn, device=device) for n in (3, 50, 50))
    half = torch.tensor(0.5, device=device).expand(1, 2)
    out = flash_attn_with_kvcache(q, k, v, k_descale=half, v_descale=half)
    assert out.dtype == torch.bfloat16
    assert_close(out[0], plain(q[0], k[0].float() / 2, v[0].float() / 2, band(3, 50))[0])


def test_a_row_with_no_keys_and_an_empty_batch(device):
    call = paged_call(queries=(1, 1), keys=(0, 9), device=device)
    out, lse = flash_attn_with_kvcache(**call, return_softmax_lse=True)
    assert not out[0].any()
    assert (lse[:, 0] == -math.inf).all()
    empty = normal(0, 1, 4, 64, device=device)
    assert flash_attn_with_kvcache(empty, empty, empty).shape == empty.shape


def test_strided_views_are_used_in_place(device):
    call = paged_call(device=device)
    expected = flash_attn_with_kvcache(**call)
    fused = torch.stack([call["k_cache"], call["v_cache"]], 2).transpose(1, 3).contiguous().transpose(1, 3)
    wide = torch.full((46, 2, 4, 64), 7.0, dtype=torch.bfloat16, device=device)
    views = {
        "q": call["q"].transpose(0, 1).contiguous().transpose(0, 1),
        "k_cache": fused[:, :, 0],
        "v_cache": fused[:, :, 1],
        "page_table": call["page_table"].long().repeat(1, 2)[:, : call["page_table"].shape[1]],
        "cache_seqlens": call["cache_seqlens"].repeat_interleave(2)[::2],
        "out": wide[:, 1],
    }
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        assert flash_attn_with_kvcache(**call | views) is views["out"]
    assert not [event.name for event in profile.events() if "copy" in event.name]
    assert same_bits(wide[:, 1], expected)
    assert (wide[:, 0] == 7).all()


def test_a_query_whose_last_axis_has_gaps_is_copied_as_in_sglang(device):
    call = paged_call(device=device)
    gapped = {
        "q": call["q"].repeat_interleave(2, -1)[..., ::2],
        "page_table": call["page_table"].T.contiguous().T,
    }
    assert same_bits(flash_attn_with_kvcache(**call | gapped), flash_attn_with_kvcache(**call))


UNSUPPORTED = {"pack_gqa": False, "only_qv": True, "sm_margin": 8, "score_mod": max, "aux_tensors": []}


@pytest.mark.parametrize(
    "name", [*UNSUPPORTED, "rotary_cos", "rotary_sin", "rotary_seqlens", "scheduler_metadata"]
)
def test_kvcache_refuses_by_name(name):
    with pytest.raises(UnsupportedError, match=f"^{name} is not supported"):
        flash_attn_with_kvcache(**paged_call(), **{name: UNSUPPORTED.get(name, torch.zeros(2))})


@pytest.mark.parametrize("name", [*UNSUPPORTED, "seqused_q"])
def test_varlen_refuses_by_name(name):
    with pytest.raises(UnsupportedError, match=f"^{name} is not supported"):
        flash_attn_varlen_func(**packed_call(paged_call()), **{name: UNSUPPORTED.get(name, torch.zeros(2))})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ver": 2}, "ver is 2"),
        ({"q": None}, "q is None"),
        ({"q": torch.zeros(46, 4, 64)}, "q has type float32"),
        ({"q": torch.zeros(1, 1, 1, 1, 1, 8)}, "q has 6 dimensions"),
        ({"k_cache": None}, "k_cache is missing"),
        ({"k_cache": [1]}, "k_cache has type list; it must be a torch.Tensor"),
        ({"sinks": torch.zeros(4, device="meta")}, "sinks is on meta"),
        ({"page_table": torch.zeros(3, 20, dtype=torch.int16)}, "page_table has type torch.int16"),
        ({"page_table": torch.full((3, 20), 999)}, r"page_table\[0\]\[0\] is 999"),
        ({"cache_seqlens": ints([70, 9000, 40])}, r"cache_seqlens\[1\] is 9000"),
        ({"window_size": 5}, "window_size is 5; it must be a pair"),
        ({"window_size": (1.5, 0)}, "window_size is 1.5"),
        ({"softcap": "30"}, "softcap is '30'"),
        ({"causal": "false"}, "causal is 'false'"),
        ({"num_splits": 2**70}, f"num_splits is {2**70}"),
        ({"softmax_scale": math.nan}, "softmax_scale is nan"),
        ({"out": normal(46, 4, 32)}, "out has shape"),
        ({"out": normal(1, 4, 64).expand(46, 4, 64)}, "out has strides"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(InputError, match=message):
        flash_attn_with_kvcache(**paged_call() | change)


def test_varlen_errors_use_its_own_names():
    call = packed_call(paged_call())
    with pytest.raises(InputError, match=r"^v has type float16"):
        flash_attn_varlen_func(**call | {"v": call["v"].half()})
    with pytest.raises(InputError, match="max_seqlen_k is None"):
        flash_attn_varlen_func(**call | {"max_seqlen_k": None})
