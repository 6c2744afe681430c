"""Measures each variant's error against float64, beside that of plain PyTorch with the same passes.

The plain computation works in float32. It rounds the weights, and each pass's output, to the output's type.
The exit status is 1 if Lockstep's error is more than 1.1 times as large on any variant.
"""

import argparse
import math
import sys
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

import lockstep_attn

KEYS = 2500
QUERIES = 128
LIMIT = 1.1
FP8 = torch.float8_e4m3fn
Part = tuple[Tensor, Tensor]  # out [queries, heads, size] and lse [queries, heads]


@dataclass
class Variant:
    name: str
    keywords: dict[str, Any] = field(default_factory=dict)
    route: str = "plain"  # Or "mask", "tree", "cascade" or "chunks".
    widths: tuple[int, int] = (128, 128)
    heads: tuple[int, int] = (8, 2)
    types: tuple[torch.dtype, torch.dtype] = (torch.bfloat16, torch.bfloat16)
    keys: int = KEYS


DESCALES = {"k_descale": torch.tensor([0.7]), "v_descale": torch.tensor([1.3])}
VARIANTS = [
    Variant("causal"),
    Variant("prefill from empty", keys=QUERIES),
    Variant("cross or encoder-only", {"causal": False}),
    Variant("window", {"window_size": (300, 0)}),
    Variant("two-sided window", {"causal": False, "window_size": (40, 40)}),
    Variant("local", {"attention_chunk": 1200}),
    Variant("custom mask", route="mask"),
    Variant("soft cap 30", {"softcap": 30.0}),
    Variant("soft cap 2", {"softcap": 2.0}),
    Variant("sinks", {"sinks": torch.linspace(0, 9, 8)}),
    Variant("xai temperature", {"xai_temperature_len": 64}),
    Variant("sharp rows", {"softmax_scale": 1.0}),
    Variant("fp16", types=(torch.float16, torch.float16)),
    Variant("fp16, soft cap 50", {"softcap": 50.0}, types=(torch.float16, torch.float16)),
    Variant("fp8 cache", DESCALES, types=(torch.bfloat16, FP8)),
    Variant("fp8 cache, fp16", DESCALES, types=(torch.float16, FP8)),
    Variant("fp8 query and cache", DESCALES, types=(FP8, FP8)),
    *(Variant(f"head size {k}/{v}", widths=(k, v)) for k, v in [(64, 64), (88, 88), (192, 128), (256, 256)]),
    *(Variant(f"GQA ratio {group}", heads=(2 * group, 2)) for group in (1, 5, 7)),
    Variant("absorbed MLA", widths=(576, 512), heads=(8, 1)),
    Variant("MLA, chunked prefix", route="chunks", widths=(192, 128), heads=(4, 4)),
    Variant("tree, one pass", route="tree"),
    Variant("tree, cascade", route="cascade"),
]


class Problem:
    """One request with random normal values. Its queries are its last tokens, or the nodes of a tree."""

    def __init__(self, variant: Variant, device: str) -> None:
        self.variant = variant
        self.device = device
        self.keywords: dict[str, Any] = {"causal": True, **variant.keywords}
        (heads, kv_heads), (dk, dv) = variant.heads, variant.widths
        self.q = torch.randn(QUERIES, heads, dk).to(variant.types[0])
        self.k = torch.randn(variant.keys, kv_heads, dk).to(variant.types[1])
        self.v = self.k[..., :dv] if dk > 256 else torch.randn(variant.keys, kv_heads, dv).to(self.k.dtype)
        self.out_type = torch.bfloat16 if self.q.dtype == FP8 else self.q.dtype
        self.prefix = variant.keys - QUERIES
        self.paths = [[self.prefix]]
        for node in range(1, QUERIES):
            self.paths.append([*self.paths[(node - 1) // 2], self.prefix + node])
        self.positions = torch.arange(self.prefix, variant.keys)[:, None]
        self.visible = self.mask()

    def mask(self) -> Tensor:
        x, j = self.positions, torch.arange(self.variant.keys)
        if self.variant.route == "mask":
            return torch.rand(QUERIES, len(j)) < 0.5
        if self.variant.route in ("tree", "cascade"):
            return torch.stack([(j < self.prefix) | torch.isin(j, torch.tensor(path)) for path in self.paths])
        window: tuple[int, int] = self.keywords.get("window_size", (len(j), len(j)))
        left, right = window[0], 0 if self.keywords["causal"] else window[1]
        chunk: int = self.keywords.get("attention_chunk", len(j))
        return (j >= x - left) & (j <= x + right) & (j // chunk == x // chunk)

    def passes(self) -> list[slice]:
        """The keys of each pass, in the order of merging."""
        cached, new = slice(0, self.prefix), slice(self.prefix, None)
        if self.variant.route == "chunks":
            return [
                new,
                *(slice(first, min(first + 1000, self.prefix)) for first in range(0, self.prefix, 1000)),
            ]
        return [cached, new] if self.variant.route == "cascade" else [slice(0, None)]

    def torch_pass(self, keys: slice, work: torch.dtype, rounded: torch.dtype) -> Part:
        option = self.keywords.get
        group = self.q.shape[1] // self.k.shape[1]
        k, v = (t[keys].to(work).repeat_interleave(group, 1).transpose(0, 1) for t in (self.k, self.v))
        scale = option("softmax_scale", self.q.shape[-1] ** -0.5) * float(option("k_descale", 1))
        scores = self.q.to(work).transpose(0, 1) @ k.mT * scale
        if cap := option("softcap"):
            scores = cap * torch.tanh(scores / cap)
        if length := option("xai_temperature_len"):
            scores *= (self.positions.to(work).log() / math.log(length)).clamp(min=1)
        scores = scores.masked_fill(~self.visible[:, keys], -math.inf)
        top = scores.amax(-1, keepdim=True)
        weights = (scores - top).exp()
        total = weights.sum(-1, keepdim=True)
        if "sinks" in self.keywords:
            total += (self.keywords["sinks"].to(work)[:, None, None] - top).exp()
        out = weights.to(rounded).to(work) @ v * float(option("v_descale", 1)) / total
        return out.to(rounded).transpose(0, 1), (top + total.log())[..., 0].T

    def plain(self) -> Tensor:
        (out, lse), *rest = (self.torch_pass(keys, torch.float32, self.out_type) for keys in self.passes())
        for other, other_lse in rest:
            share = torch.sigmoid(lse - other_lse)[..., None]
            out, lse = (out * share + other * (1 - share)).to(self.out_type), lse.logaddexp(other_lse)
        return out

    def lockstep_pass(self, keys: slice) -> Part:
        route = self.variant.route
        first, end, _ = keys.indices(self.variant.keys)
        call: dict[str, Any] = self.keywords | {"kv_indices": torch.arange(first, end)}
        if route == "mask":
            call |= {
                "custom_mask": self.visible.flatten(),
                "mask_indptr": torch.tensor([0, self.visible.numel()]),
            }
        elif route == "chunks":
            call["causal"] = first == self.prefix
        elif route != "plain":
            call["kv_indices"] = torch.arange(self.prefix)
            call["tail_slots"] = torch.nn.utils.rnn.pad_sequence([torch.tensor(p) for p in self.paths], True)
            call["tail_lens"] = torch.tensor([len(path) for path in self.paths])
            call["key_part"] = "all" if route == "tree" else "listed" if first == 0 else "tail"
        call["kv_indptr"] = torch.tensor([0, len(call["kv_indices"])])
        call["cu_seqlens_q"] = torch.tensor([0, QUERIES])
        call = {
            name: value.to(self.device) if isinstance(value, Tensor) else value
            for name, value in call.items()
        }
        k = self.k.to(self.device)
        v = k[..., : self.v.shape[-1]] if k.shape[-1] > 256 else self.v.to(self.device)
        out, lse = lockstep_attn.attention(self.q.to(self.device), k, v, return_softmax_lse=True, **call)
        return out, lse.T.contiguous()

    def lockstep(self) -> Tensor:
        merged, *rest = (self.lockstep_pass(keys) for keys in self.passes())
        for part in rest:
            merged = lockstep_attn.merge_state_v2(*part, *merged)
        return merged[0].cpu()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu" if lockstep_attn.gpu_unusable_reason() else "cuda")
    device = parser.parse_args().device
    torch.manual_seed(0)
    print(f"Relative RMS error against float64, on {device}\n")
    print("| variant | Lockstep | plain PyTorch | ratio |\n| --- | ---: | ---: | ---: |")
    worst = 0.0
    for variant in VARIANTS:
        problem = Problem(variant, device)
        exact, _ = problem.torch_pass(slice(0, None), torch.float64, torch.float64)
        ours, theirs = (
            float((out - exact).norm() / exact.norm()) for out in (problem.lockstep(), problem.plain())
        )
        print(f"| {variant.name} | {ours:.2e} | {theirs:.2e} | {ours / theirs:.3f} |")
        worst = max(worst, ours / theirs if math.isfinite(ours) else math.inf)
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
