"""The arguments that only `attention` has."""

import math

import pytest
import torch
from support import assert_close, band, ints, normal, offsets, plain, same_bits

from lockstep_attn import InputError, attention

PREFIX = 150
PATHS = [[0], [0, 1], [0, 2], [0, 1, 3]]


@pytest.fixture
def tree(device):
    """A tree's queries and a cache whose slot i holds token i."""
    k, v = normal(2, PREFIX + 4, 2, 64, device=device)
    return {"q": normal(4, 4, 64, device=device), "k_cache": k, "v_cache": v}


def listing(slots, queries, device):
    return {
        "kv_indptr": offsets([len(slots)], device),
        "kv_indices": ints(slots, device),
        "cu_seqlens_q": offsets([queries], device),
    }


def test_a_tree_node_has_the_bits_of_decoding_its_path(tree, device):
    tails = ints([[PREFIX + node for node in path] + [0] * (3 - len(path)) for path in PATHS], device)
    lengths = ints([len(path) for path in PATHS], device)
    out = attention(**tree, **listing(range(PREFIX), 4, device), tail_slots=tails, tail_lens=lengths)
    for node, path in enumerate(PATHS):
        history = [*range(PREFIX), *(PREFIX + step for step in path)]
        alone = attention(**tree | {"q": tree["q"][node : node + 1]}, **listing(history, 1, device))
        assert same_bits(out[node], alone[0])


def test_a_custom_mask(tree, device):
    mask = torch.rand(4, PREFIX + 4) < 0.5
    masking = {"custom_mask": mask.flatten().to(device), "mask_indptr": offsets([mask.numel()], device)}
    out = attention(**tree, **listing(range(PREFIX + 4), 4, device), **masking)
    assert_close(out, plain(*tree.values(), mask)[0])


def test_offsets_keep_the_bits_of_a_trimmed_window(tree, device):
    window = {"causal": True, "window_size": (40, 0)}
    whole = attention(**tree, **listing(range(PREFIX + 4), 4, device), **window)
    positions = {"key_offsets": ints([101], device), "query_offsets": ints([PREFIX], device)}
    trimmed = attention(**tree, **listing(range(101, PREFIX + 4), 4, device), **window, **positions)
    assert same_bits(trimmed, whole)


def test_the_temperature(tree, device):
    last = tree | {"q": tree["q"][:1]}
    out = attention(**last, **listing(range(PREFIX + 4), 1, device), xai_temperature_len=16)
    scale = math.log(PREFIX + 3, 16) / 8
    assert_close(out, plain(*last.values(), band(1, PREFIX + 4), scale)[0])


def test_a_wrong_key_part_is_named(tree):
    with pytest.raises(InputError, match="key_part is 'prefix'"):
        attention(**tree, key_part="prefix")
