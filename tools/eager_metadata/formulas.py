"""Each mode's FlashAttention metadata. The host knows the longest length, so nothing waits for the device."""

from dataclasses import dataclass

import torch
from torch import Tensor

Record = dict[str, Tensor]


@dataclass(frozen=True)
class Model:
    page_size: int = 1
    topk: int = 1
    steps: int = 3
    draft_tokens: int = 4
    window: int | None = None
    chunk: int | None = None


@dataclass(frozen=True)
class Batch:
    model: Model
    longest: int
    req_to_token: Tensor
    req_pool_indices: Tensor
    seq_lens: Tensor
    extend_seq_lens: Tensor
    extend_prefix_lens: Tensor
    encoder_lens: Tensor
    encoder: int
    full_to_swa_index_mapping: Tensor
    out_cache_loc: Tensor
    custom_mask: Tensor

    def arange(self, *bounds: int) -> Tensor:
        return torch.arange(*bounds, dtype=torch.int32, device=self.seq_lens.device)

    def ramp(self, rows: int, step: int) -> Tensor:
        return self.arange(0, rows * step + 1, step)

    def slots(self, first: int, count: int) -> Tensor:
        return self.req_to_token[self.req_pool_indices, first : first + count : self.model.page_size]

    def pages(self, slots: Tensor) -> Tensor:
        return slots if self.model.page_size == 1 else slots // self.model.page_size


def scan(values: Tensor) -> Tensor:
    return torch.nn.functional.pad(torch.cumsum(values, 0, dtype=torch.int32), (1, 0))


def nested(prefix: str, record: Record) -> Record:
    return {f"{prefix}.{name}": value for name, value in record.items()}


def record(lengths: Tensor, cu_seqlens_q: Tensor, page_table: Tensor) -> Record:
    return {
        "cache_seqlens_int32": lengths,
        "cu_seqlens_q": cu_seqlens_q,
        "cu_seqlens_k": scan(lengths),
        "page_table": page_table,
    }


def main_record(batch: Batch, cu_seqlens_q: Tensor, added: int = 0, first: int = 0) -> Record:
    lengths = (batch.seq_lens + added if added else batch.seq_lens).to(torch.int32)
    return nested(
        "metadata", record(lengths, cu_seqlens_q, batch.pages(batch.slots(first, batch.longest + added)))
    )


def decode(batch: Batch) -> Record:
    return main_record(batch, batch.ramp(len(batch.seq_lens), 1))


def decode_window_pool(batch: Batch) -> Record:
    out = decode(batch)
    return out | {
        "metadata.swa_page_table": batch.full_to_swa_index_mapping[out["metadata.page_table"]].int()
    }


def decode_encoder(batch: Batch) -> Record:
    lengths = batch.encoder_lens.to(torch.int32)
    encoder = {
        "encoder_lens_int32": lengths,
        "encoder_cu_seqlens_k": scan(lengths),
        "encoder_page_table": batch.slots(0, batch.encoder),
    }
    return main_record(batch, batch.ramp(len(lengths), 1), first=batch.encoder) | nested("metadata", encoder)


def extend(batch: Batch) -> Record:
    return main_record(batch, scan(batch.extend_seq_lens))


def with_local(batch: Batch, out: Record, queries: int) -> Record:
    """The host works out the number of virtual sequences, which is the same for each request here."""
    assert batch.model.chunk
    chunk, table = batch.model.chunk, out["metadata.page_table"]
    rows = len(table) * ((batch.longest - 1) // chunk - (batch.longest - queries) // chunk + 1)
    lengths, cached = batch.seq_lens, batch.seq_lens - out["metadata.cu_seqlens_q"].diff()
    counts = (lengths - 1) // chunk - cached // chunk + 1
    request = torch.repeat_interleave(counts, output_size=rows)
    begin = (cached[request] // chunk + batch.arange(rows) - scan(counts)[request]) * chunk
    end = torch.minimum(lengths[request], begin + chunk)
    columns = (begin[:, None] + batch.arange(min(chunk, batch.longest))).clamp(max=table.shape[1] - 1)
    local = {
        "local_query_start_loc": scan(end - torch.maximum(cached[request], begin)),
        "local_seqused_k": (end - begin).int(),
        "local_block_table": table[request[:, None], columns],
    }
    return out | nested("metadata.local_attn_metadata", local)


def verify_chain(batch: Batch) -> Record:
    nodes = batch.model.draft_tokens
    return main_record(batch, batch.ramp(len(batch.seq_lens), nodes), nodes)


def verify_tree(batch: Batch) -> Record:
    nodes, lengths = batch.model.draft_tokens, batch.seq_lens
    node = batch.arange(nodes)
    rows = scan(nodes * (lengths + nodes))[:-1, None] + node * (lengths[:, None] + nodes) + lengths[:, None]
    tree = batch.custom_mask[rows.view(-1, 1) + node]
    slots = batch.req_to_token[batch.req_pool_indices[:, None], lengths[:, None] + node]
    table = slots.repeat_interleave(nodes, 0).gather(1, torch.where(tree, node, node + nodes).argsort(1))
    expand = record(tree.sum(1, dtype=torch.int32), batch.ramp(len(tree), 1), table)
    return main_record(batch, batch.ramp(len(lengths), nodes)) | nested("metadata_expand", expand)


def verify_tree_window(batch: Batch) -> Record:
    out, nodes = verify_tree(batch), batch.model.draft_tokens
    prefix, depth = batch.seq_lens.repeat_interleave(nodes), out["metadata_expand.cache_seqlens_int32"]
    table = torch.nn.functional.pad(out["metadata.page_table"], (0, nodes)).repeat_interleave(nodes, 0)
    node = batch.arange(nodes)
    table.scatter_(1, prefix[:, None] + node, out["metadata_expand.page_table"] * (node < depth[:, None]))
    whole = record((prefix + depth).int(), batch.ramp(len(table), 1), table)
    return out | nested("metadata.swa_spec_metadata", whole)


def draft_chain(batch: Batch, tokens: int) -> Record:
    return main_record(batch, batch.ramp(len(batch.seq_lens), 1), tokens)


def draft_tree(batch: Batch, tokens: int) -> Record:
    model = batch.model
    out = main_record(batch, batch.ramp(len(batch.seq_lens), model.topk))
    slots = batch.out_cache_loc.view(-1, model.steps)
    lengths = torch.full((len(slots),), tokens, dtype=torch.int32, device=slots.device)
    table = slots[:, :tokens].int()
    if model.page_size > 1:
        partial = batch.seq_lens % model.page_size
        out["metadata.cache_seqlens_int32"] -= partial
        lengths += partial.repeat_interleave(model.topk)
        pages = (slots // model.page_size).int()
        column = torch.nn.functional.pad((pages.diff() != 0).cumsum(1), (1, 0))
        table = torch.zeros_like(pages).scatter_(1, column, pages)
    expand = {
        "cache_seqlens_int32": lengths,
        "cu_seqlens_q": batch.ramp(len(slots), 1),
        "cu_seqlens_k": batch.ramp(len(slots), tokens),
        "page_table": table,
    }
    return out | nested("metadata_expand", expand)
