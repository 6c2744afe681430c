"""The main modes of the Triton backend's lists of slots, for requests whose lengths may differ."""

import math

import torch
from torch import Tensor

from .formulas import Batch, Record, scan

SPLIT_OPTIONS = {"num_head": 32, "num_kv_head": 8, "max_kv_splits": 16, "device_core_count": 132}


def packed(slots: Tensor, wanted: Tensor, total: int) -> Tensor:
    """The host knows how many are wanted, so nothing waits for the device."""
    return slots.take(wanted.view(-1).nonzero_static(size=total).view(-1)).long()


def lists(batch: Batch, lengths: Tensor, longest: int) -> Record:
    wanted = batch.arange(longest) < lengths[:, None]
    return {
        "kv_indptr": scan(lengths),
        "kv_indices": packed(batch.slots(0, longest), wanted, len(lengths) * longest),
    }


def splits(batch: Batch, lengths: Tensor) -> Record:
    """The host works out the keys in a piece."""
    budget = int(SPLIT_OPTIONS["device_core_count"] * max(math.log2(batch.longest / 64), 1))
    pieces = min(-(-budget // (len(lengths) * SPLIT_OPTIONS["num_kv_head"])), SPLIT_OPTIONS["max_kv_splits"])
    keys = -(-batch.longest // pieces)
    return {"num_kv_splits": ((lengths + (keys - 1)) // keys).int()}


def decode(batch: Batch) -> Record:
    return lists(batch, batch.seq_lens, batch.longest) | splits(batch, batch.seq_lens)


def extend(batch: Batch, queries: int) -> Record:
    prefixes = lists(batch, batch.extend_prefix_lens, batch.longest - queries)
    return prefixes | {"qo_indptr": scan(batch.extend_seq_lens)}


def verify(batch: Batch) -> Record:
    nodes, lengths = batch.model.draft_tokens, batch.seq_lens
    return lists(batch, lengths, batch.longest) | {
        "qo_indptr": batch.ramp(len(lengths), nodes),
        "mask_indptr": torch.nn.functional.pad((nodes * (lengths + nodes)).cumsum(0), (1, 0)),
    }


def draft_tree(batch: Batch, tokens: int) -> Record:
    model = batch.model
    lengths = batch.seq_lens.repeat_interleave(model.topk)
    prefixes = batch.slots(0, batch.longest).repeat_interleave(model.topk, 0)
    slots = torch.cat([prefixes, batch.out_cache_loc.view(-1, model.steps)[:, :tokens]], 1)
    wanted = batch.arange(-tokens, batch.longest).roll(-tokens) < lengths[:, None]
    return splits(batch, lengths) | {
        "kv_indptr": scan(lengths + tokens),
        "kv_indices": packed(slots, wanted, len(lengths) * (batch.longest + tokens)),
    }
