"""Appending to a cache, merging states, and the serving backend's bindings."""

import math

import pytest
import torch
from support import assert_close, band, ints, normal, paged_call, plain, same_bits

from lockstep_attn import (
    InputError,
    capture,
    check_indices,
    flash_attn_with_kvcache,
    load_case,
    merge_state_v2,
)
from lockstep_attn.serving import Backend, Layer, copy_partial_pages, move_accepted_paths, store_kv


def test_appending_to_a_dense_cache(device):
    q, k, v = normal(3, 2, 3, 2, 64, device=device)
    caches = normal(2, 4, 50, 2, 64, device=device)
    lengths, rows = ints([47, 0], device), ints([3, 1], device)
    expected = caches.clone()
    expected[:, 3, 47:], expected[:, 1, :3] = torch.stack([k, v]).unbind(1)
    out = flash_attn_with_kvcache(q, *caches, k, v, cache_seqlens=lengths, cache_batch_idx=rows, causal=True)
    assert same_bits(caches, expected)
    assert lengths.tolist() == [47, 0]
    assert same_bits(
        out, flash_attn_with_kvcache(q, *caches, cache_seqlens=lengths + 3, cache_batch_idx=rows, causal=True)
    )


def test_appending_packed_tokens_to_pages_and_capturing_it(device, tmp_path):
    call = paged_call(device=device)
    k, v = normal(2, 46, 2, 64, device=device)
    new = {
        "k": k,
        "v": v,
        "cu_seqlens_k_new": call["cu_seqlens_q"],
        "cache_seqlens": ints([65, 299, 0], device),
    }
    out = capture(flash_attn_with_kvcache, tmp_path)(**call | new)
    assert same_bits(call["v_cache"][call["page_table"][2]].flatten(0, 1)[:40], v[6:])
    assert same_bits(out, flash_attn_with_kvcache(**call))
    assert same_bits(out, flash_attn_with_kvcache(**load_case(tmp_path / "call-0.safetensors").arguments))


def test_appending_to_an_fp8_cache_divides_by_the_descale(device):
    q, k, v = normal(3, 1, 1, 2, 64, device=device)
    caches = normal(2, 1, 4, 2, 64, dtype=torch.float8_e4m3fn, device=device)
    scale = torch.tensor(0.25, device=device).expand(1, 2)
    flash_attn_with_kvcache(q, *caches, k, v, cache_seqlens=2, k_descale=scale, v_descale=scale)
    assert same_bits(caches[1, :, 2:3], (v * 4).to(caches.dtype))
    with pytest.raises(InputError, match="k_descale has several values"):
        flash_attn_with_kvcache(q, *caches, k, v, cache_seqlens=2, k_descale=scale.contiguous())


def test_an_append_that_does_not_fit_changes_nothing(device):
    def append():
        flash_attn_with_kvcache(q, *caches, q, q, cache_seqlens=ints([0, 8], device))
        check_indices()

    q, caches = normal(2, 3, 2, 64, device=device), normal(2, 2, 10, 2, 64, device=device)
    before = caches.clone()
    with pytest.raises(InputError, match=r"cache_seqlens\[1\] is 8"):
        append()
    assert same_bits(caches, before)
    check_indices()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"v": None}, "v a NoneType"),
        ({"cache_seqlens": None}, "cache_seqlens is missing"),
        ({"k": normal(1, 2, 2, 64)}, r"k has shape \[1, 2, 2, 64\]"),
        ({"out": normal(2, 1, 2, 8)}, "out has shape"),
    ],
)
def test_a_bad_append_is_named_and_changes_nothing(change, message):
    q, caches = normal(2, 1, 2, 64), normal(2, 2, 10, 2, 64)
    before = caches.clone()
    with pytest.raises(InputError, match=message):
        flash_attn_with_kvcache(q, *caches, **{"k": q, "v": q, "cache_seqlens": 3} | change)
    assert same_bits(caches, before)


def test_merging_two_halves_gives_the_whole(device):
    q, k, v = normal(1, 5, 4, 64, device=device), *normal(2, 1, 90, 2, 64, device=device)
    (a, s_a), (b, s_b) = (
        flash_attn_with_kvcache(q, k[:, part], v[:, part], return_softmax_lse=True)
        for part in (slice(30), slice(30, 90))
    )
    states = (a[0], s_a[0].T, b[0], s_b[0].T)
    out, lse = merge_state_v2(*states)
    exact_out, exact_lse = plain(q[0], k[0], v[0], band(5, 90))
    assert_close(out, exact_out)
    assert_close(lse, exact_lse.T)
    assert all(map(same_bits, (out, lse), merge_state_v2(*(x.cpu() for x in states))))


def test_merging_empty_sides_into_given_tensors(device):
    a, b = normal(2, 2, 1, 8, dtype=torch.float32, device=device)
    s_a, s_b = torch.tensor([[[1.5], [math.inf]], [[-math.inf], [-math.inf]]], device=device).half()
    given = torch.empty_like(a), torch.empty(2, 1, device=device)
    out, lse = merge_state_v2(a, s_a, b, s_b, *given)
    assert (out.data_ptr(), lse.data_ptr()) == (given[0].data_ptr(), given[1].data_ptr())
    assert same_bits(out[0], a[0])
    assert not out[1].any()
    assert lse.flatten().tolist() == [1.5, -math.inf]


def test_the_serving_backend_stores_and_attends(device):
    table = torch.arange(4, 20, dtype=torch.int32, device=device).view(2, 8)
    backend, layer = Backend(table, 4), Layer(*normal(2, 20, 2, 64, device=device), sliding_window_size=3)
    q, k, v = normal(3, 6, 2, 64, device=device)
    lengths = ints([6], device)
    backend.prepare(
        forward_mode="EXTEND", req_pool_indices=ints([1], device), seq_lens=lengths, extend_seq_lens=lengths
    )
    out, lse = backend.forward(layer, q, k, v, return_softmax_lse=True)
    backend.check()
    alone = flash_attn_with_kvcache(q[None], k[None], v[None], window_size=(3, 0), return_softmax_lse=True)
    assert same_bits(layer.k_cache[12:18], k)
    assert same_bits(out, alone[0][0])
    assert same_bits(lse, alone[1][0])


def test_a_store_skips_slot_minus_one(device):
    k, v = normal(2, 2, 1, 8, device=device)
    caches = torch.zeros(2, 4, 1, 8, dtype=k.dtype, device=device)
    store_kv(ints([-1, 2], device), k, v, *caches)
    assert same_bits(caches[:, 2], torch.stack([k[1], v[1]]))
    assert not caches[:, [0, 1, 3]].any()


def test_draft_pages_are_copied_and_accepted_paths_moved(device):
    cache = torch.arange(16, device=device).bfloat16()[:, None, None].repeat(1, 1, 8)
    table = torch.arange(16, dtype=torch.int32, device=device)[None]
    batch = {"req_to_token": table, "req_pool_indices": ints([0], device), "seq_lens": ints([5], device)}
    copy_partial_pages(
        [(cache, False)], **batch, page_size=4, speculative_eagle_topk=2, speculative_num_steps=2
    )
    assert cache[8, 0, 0] == 4
    move_accepted_paths(
        [(cache, False)], **batch, speculative_num_draft_tokens=3, accept_index=ints([[0, 2, -1]], device)
    )
    assert cache[5:8, 0, 0].tolist() == [5, 7, 7]
