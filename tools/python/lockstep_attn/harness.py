"""Lockstep's random batches and shrinking, applied to someone else's attention function.

The `lockstep` command draws the cases and judges the results. It asks this process for each call.
"""

import inspect
import json
import socket
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from lockstep_command import PROGRAM

from ._core import InputError
from .cases import StrPath, load_case, outputs_of

Function = Callable[..., Any]

# A function may lack these: they cannot change its output.
_HINTS = {"max_seqlen_q", "max_seqlen_k", "num_splits", "return_softmax_lse"}
_VARLEN_NAMES = {"cache_seqlens": "seqused_k"}


@dataclass(frozen=True)
class Failure:
    property: str
    claim: str
    message: str
    case: Path | None
    """The shrunk case and its result. An invariance's other call is in NAME.second.safetensors."""


@dataclass(frozen=True)
class Report:
    results: dict[str, str]
    """For each property: "passed", "FAILED", or "skipped" with the reason."""
    failures: list[Failure]

    @property
    def kept(self) -> list[str]:
        return [name for name, result in self.results.items() if result == "passed"]

    @property
    def broken(self) -> list[str]:
        return [name for name, result in self.results.items() if result == "FAILED"]

    def __str__(self) -> str:
        width = max(map(len, self.results), default=0)
        lines = [f"{name:{width}}  {result}" for name, result in self.results.items()]
        lines += [
            f"\n{f.property}: {f.message}" + (f"\ncase: {f.case}" if f.case else "") for f in self.failures
        ]
        return "\n".join(lines)


def check(
    function: Function,
    *properties: str,
    cases: int = 200,
    seed: int = 1,
    features: Sequence[str] | None = None,
    device: torch.device | str = "cpu",
    folder: StrPath = "lockstep-failures",
) -> Report:
    """Tries the properties, or all, on a function that takes `flash_attn_with_kvcache`'s arguments.

    It may take those of `flash_attn_varlen_func` instead, with the feature "packed". A case is discarded if
    it needs a keyword that the function lacks, or if the function raises NotImplementedError. Any other
    exception is a failure. Shrunk cases go to `folder`.
    """
    options = [f"--cases={cases}", f"--seed={seed}", f"--failures={Path(folder)}"]
    if features is not None:
        options.append(f"--features={features if isinstance(features, str) else ','.join(features)}")
    report = _drive(function, device, ["check", *options, *properties])
    failures = [
        Failure(f["property"], f["claim"], f["message"], Path(f["case_file"]) if f.get("case_file") else None)
        for f in report.get("failures", [])
    ]
    return Report({entry["property"]: entry["result"] for entry in report["properties"]}, failures)


def shrink(
    function: Function,
    case: StrPath,
    target: StrPath,
    *,
    tolerance: float | None = None,
    device: torch.device | str = "cpu",
) -> dict[str, Any]:
    """Cuts a case on which `function` is wrong down to a small one, and returns `lockstep shrink`'s report.

    Wrong means other bits than Lockstep's or, with `tolerance`, what `lockstep diff --tolerance` rejects.
    """
    options = [] if tolerance is None else [f"--tolerance={tolerance}"]
    return _drive(function, device, ["shrink", *options, "-o", str(Path(target)), "--", str(Path(case))])


def _drive(function: Function, device: torch.device | str, command: list[str]) -> dict[str, Any]:
    torch.empty(0, device=device)  # A missing device is not the function's failure.
    refusal = ""
    ours, theirs = socket.socketpair()
    with ours, tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        with theirs:
            options = ["--json", "--device=cpu", f"--subject-fd={theirs.fileno()}"]
            arguments = [str(PROGRAM), command[0], *options, *command[1:]]
            child = subprocess.Popen(arguments, stdout=output, stderr=errors, pass_fds=[theirs.fileno()])
        try:
            with ours.makefile(errors="surrogateescape") as requests:
                for line in requests:
                    answer = _answer(function, device, Path(line.removesuffix("\n")))
                    if answer.startswith("unsupported"):
                        refusal = f" ({answer})"
                    ours.sendall(" ".join(answer.split()).encode(errors="replace") + b"\n")
        finally:
            ours.close()  # The command then ends by itself, and removes its files.
            child.wait()
        output.seek(0)
        errors.seek(0)
        if child.returncode not in (0, 1):
            raise InputError(errors.read().decode(errors="replace").strip().rpartition("\n")[2] + refusal)
        return dict(json.load(output))


def _answer(function: Function, device: torch.device | str, path: Path) -> str:
    arguments = {
        name: x.to(device) if torch.is_tensor(x) else x for name, x in load_case(path).arguments.items()
    }
    try:
        outputs = outputs_of(_call(function, arguments))
        host = {name: x.detach().cpu().contiguous() for name, x in outputs.items()}
    except NotImplementedError as error:
        return f"unsupported {error}"
    except Exception as error:
        return f"error {type(error).__name__}: {error}"
    path.unlink()
    safetensors.torch.save_file(host, path)
    return "ok"


def _call(function: Function, arguments: dict[str, Any]) -> Any:
    parameters = inspect.signature(function).parameters
    q, k, v = (arguments.pop(name) for name in ("q", "k_cache", "v_cache"))
    keywords: dict[str, Any] = {
        "max_seqlen_q": _longest(arguments.get("cu_seqlens_q")),
        "return_softmax_lse": True,
    } | arguments
    if "causal" in parameters:
        keywords.setdefault("causal", False)
    if "max_seqlen_k" in parameters or "seqused_k" in parameters:
        keywords = {_VARLEN_NAMES.get(name, name): value for name, value in keywords.items()}
        keywords["max_seqlen_k"] = _longest(keywords.get("cu_seqlens_k")) or k.shape[:-2].numel()
        keywords["max_seqlen_q"] = keywords["max_seqlen_q"] or q.shape[1]
        keywords = {"cu_seqlens_q": None, "cu_seqlens_k": None} | keywords
    if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        if lacking := keywords.keys() - parameters.keys() - _HINTS:
            raise NotImplementedError(f"the function has no argument {min(lacking)}")
        keywords = {name: value for name, value in keywords.items() if name in parameters}
    return function(q, k, v, **keywords)


def _longest(starts: torch.Tensor | None) -> int | None:
    return None if starts is None else max(starts.diff().tolist(), default=0)
