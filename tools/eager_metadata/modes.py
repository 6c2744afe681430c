"""The batches that both sides are timed on."""

from collections.abc import Callable
from dataclasses import dataclass

from . import csr
from . import formulas as flash
from .formulas import Batch, Model, Record


@dataclass(frozen=True)
class Mode:
    """`build` gives the records of one step, and a draft decode takes the step's number of tokens."""

    forward_mode: str
    model: Model
    build: Callable[[Batch, int], Record]
    queries: int = 1
    drafts: bool = False
    encoder: int = 0
    run: int = 1  # Both pools hand out pages in runs of this many.

    def all_steps(self, batch: Batch) -> list[Record]:
        return [self.build(batch, tokens) for tokens in range(1, self.model.steps if self.drafts else 2)]


TREE = Model(topk=4, draft_tokens=8)

# By the names of the bench's variants.
FLASH_MODES = {
    "decode": Mode("DECODE", Model(), lambda batch, _: flash.decode(batch)),
    "decode, page 64": Mode("DECODE", Model(page_size=64), lambda batch, _: flash.decode(batch)),
    "decode, window pool": Mode(
        "DECODE", Model(window=1023), lambda batch, _: flash.decode_window_pool(batch)
    ),
    "decode, window pool, runs of 64": Mode(
        "DECODE", Model(window=1023), lambda batch, _: flash.decode_window_pool(batch), run=64
    ),
    "decode, encoder": Mode("DECODE", Model(), lambda batch, _: flash.decode_encoder(batch), encoder=128),
    "decode, local": Mode(
        "DECODE", Model(chunk=2048), lambda batch, _: flash.with_local(batch, flash.decode(batch), 1)
    ),
    "extend": Mode("EXTEND", Model(), lambda batch, _: flash.extend(batch), 256),
    "extend, local": Mode(
        "EXTEND", Model(chunk=2048), lambda batch, _: flash.with_local(batch, flash.extend(batch), 256), 256
    ),
    "draft extend": Mode("DRAFT_EXTEND", Model(), lambda batch, _: flash.extend(batch), 4),
    "verify, chain": Mode("TARGET_VERIFY", Model(), lambda batch, _: flash.verify_chain(batch)),
    "verify, tree": Mode("TARGET_VERIFY", TREE, lambda batch, _: flash.verify_tree(batch)),
    "verify, tree, window": Mode(
        "TARGET_VERIFY",
        Model(topk=4, draft_tokens=8, window=1023),
        lambda batch, _: flash.verify_tree_window(batch),
    ),
    "draft decode, chain": Mode("DECODE", Model(), flash.draft_chain, drafts=True),
    "draft decode, tree": Mode("DECODE", TREE, flash.draft_tree, drafts=True),
    "draft decode, tree, page 64": Mode("DECODE", Model(page_size=64, topk=4), flash.draft_tree, drafts=True),
}
CSR_MODES = {
    "decode": Mode("DECODE", Model(), lambda batch, _: csr.decode(batch)),
    "extend": Mode("EXTEND", Model(), lambda batch, _: csr.extend(batch, 256), 256),
    "verify": Mode("TARGET_VERIFY", TREE, lambda batch, _: csr.verify(batch)),
    "draft decode": Mode("DECODE", TREE, csr.draft_tree, drafts=True),
}
MODES = {"fa_metadata": FLASH_MODES, "triton_metadata": CSR_MODES}
