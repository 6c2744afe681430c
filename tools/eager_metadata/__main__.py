import argparse
import json
import statistics
import subprocess
import time
from typing import Any

import torch

from .csr import SPLIT_OPTIONS
from .formulas import Batch
from .modes import MODES, Mode


def shuffled_slots(runs: int, run: int) -> torch.Tensor:
    """The first run is kept for padding."""
    return ((torch.randperm(runs) + 1)[:, None] * run + torch.arange(run)).flatten()


def make_batch(mode: Mode, requests: int, length: int, device: str) -> Batch:
    """Requests of one length, in shuffled pages. A third share a prefix. Each tree is a root with leaves."""
    model, size = mode.model, mode.model.page_size
    stride = -(-(length % size + model.steps) // size) * size
    run = size * mode.run
    runs = requests * -(-(mode.encoder + length + max(model.draft_tokens, model.topk * stride)) // run)
    table = shuffled_slots(runs, run).view(requests, -1).int()
    rows = torch.randperm(requests)
    shared = (mode.encoder + length - mode.queries) // run * run
    table[rows[1::3], :shared] = table[rows[:-1:3], :shared]
    columns = length + torch.arange(model.topk)[:, None] * stride + torch.arange(model.steps)
    tree = torch.eye(model.draft_tokens, dtype=torch.bool)
    mask = torch.cat([torch.ones(model.draft_tokens, length + 1, dtype=torch.bool), tree[:, 1:]], 1)
    return Batch(
        model=model,
        longest=length,
        req_to_token=table.to(device),
        req_pool_indices=rows.to(device),
        seq_lens=torch.full((requests,), length, device=device),
        extend_seq_lens=torch.full((requests,), mode.queries, device=device),
        extend_prefix_lens=torch.full((requests,), length - mode.queries, device=device),
        encoder_lens=torch.full((requests,), mode.encoder, device=device),
        encoder=mode.encoder,
        full_to_swa_index_mapping=torch.cat([torch.arange(run), shuffled_slots(runs, run)]).to(device),
        out_cache_loc=table[rows][:, columns].flatten().long().to(device),
        custom_mask=mask.flatten().to(device).repeat(requests),
    )


def as_case(op: str, mode: Mode, batch: Batch) -> dict[str, Any]:
    """A line for `lockstep metadata`, with the formulas' results for the first step as its "out"."""
    model = mode.model
    arrays = [
        "req_to_token",
        "req_pool_indices",
        "seq_lens",
        "extend_seq_lens",
        "out_cache_loc",
        "custom_mask",
    ]
    records = mode.all_steps(batch)[0]
    arrays += ["encoder_lens"] if mode.encoder else []
    arrays += ["full_to_swa_index_mapping"] if "metadata.swa_page_table" in records else []
    given = {name: getattr(batch, name).tolist() for name in arrays} | {
        "forward_mode": mode.forward_mode,
        "is_draft_decode": mode.drafts,
        "page_size": model.page_size,
        "speculative_eagle_topk": model.topk,
        "speculative_num_steps": model.steps,
        "speculative_num_draft_tokens": model.draft_tokens,
        "speculative_step_id": 0,
        "sliding_window_size": model.window,
        "attention_chunk_size": model.chunk,
    }
    out: dict[str, Any] = {}
    for name, value in records.items():
        *parents, leaf = name.split(".")
        record = out
        for parent in parents:
            record = record.setdefault(parent, {})
        record[leaf] = value.tolist()
    return {"op": op, "in": given | SPLIT_OPTIONS, "out": out}


def check_formulas(lockstep: str, device: str) -> None:
    """Both sides must do the same work."""
    lines = "\n".join(
        json.dumps(as_case(op, mode, make_batch(mode, 2, 2110, device)))
        for op, modes in MODES.items()
        for mode in modes.values()
    )
    command = [lockstep, "metadata", "--device", device, "-"]
    result = subprocess.run(command, input=lines, text=True, capture_output=True, check=False)
    if result.returncode != 0:
        raise SystemExit(f"the formulas and {lockstep} disagree:\n{result.stderr}")


def call_microseconds(mode: Mode, batch: Batch) -> float:
    """As `lockstep bench metadata-calls` takes it."""
    stream = torch.cuda.current_stream() if batch.seq_lens.is_cuda else None
    times = []
    for _ in range(5 if stream is None else 301):
        start = time.perf_counter()
        mode.all_steps(batch)
        if stream is not None:
            stream.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m tools.eager_metadata", description="Times metadata beside PyTorch."
    )
    parser.add_argument("--lockstep", default="build/bin/lockstep", help="the command")
    parser.add_argument(
        "--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu"
    )
    parser.add_argument(
        "--check", action="store_true", help="only check that both sides give the same arrays"
    )
    options = parser.parse_args()
    check_formulas(options.lockstep, options.device)
    if options.check:
        return
    command = [options.lockstep, "bench", "metadata-calls", "--json", "--device", options.device]
    report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    print(f"{report['device']}; PyTorch {torch.__version__}; microseconds from the call to its completion\n")
    print("| op | mode | batch | PyTorch | Lockstep | ratio |\n| --- | --- | --- | ---: | ---: | ---: |")
    for row in report["calls"]:
        if mode := MODES.get(row["op"], {}).get(row["variant"]):
            eager = call_microseconds(mode, make_batch(mode, row["requests"], row["tokens"], options.device))
            size = f"{row['requests']} x {row['tokens']}"
            ours = row["us"]
            print(
                f"| {row['op']} | {row['variant']} | {size} | {eager:.0f} | {ours:.1f} | {eager / ours:.1f} |"
            )


if __name__ == "__main__":
    main()
