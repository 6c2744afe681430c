"""Attention calls as case files, which the `lockstep` command takes apart."""

import os
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import _core

StrPath = str | os.PathLike[str]


class Case(NamedTuple):
    arguments: dict[str, Any]
    """Keywords of `attention`, on the CPU."""
    outputs: dict[str, Tensor]
    """`out` and `lse`, where the file has them."""


def load_case(path: StrPath) -> Case:
    return Case(*_core.load_case(os.fsencode(path)))


def save_case(path: StrPath, /, **arguments: Any) -> None:
    """Saves a call with only the pages that it reads.

    It takes the keywords of any of the attention functions, with `out` and `lse` for the result. If the call
    appended `k` and `v`, the caches must be as it left them. Other names are left out, with a warning.
    """
    tensors, scalars = {}, {}
    for name, value in _after_appending(arguments).items():
        if not isinstance(value, Tensor):
            scalars[name] = str(_plain(value))
        elif value.dim() == 0 or name == "window_size":
            scalars[name] = str(value.tolist())
        else:
            host = value.detach().cpu()
            tensors[name] = host if host.stride(-1) == 1 else host.contiguous()
    scalars = {name: text for name, text in scalars.items() if text != "None"}
    if unused := _core.save_case(os.fsencode(path), tensors, scalars):
        warnings.warn(f"not arguments of attention, so left out: {', '.join(unused)}", stacklevel=2)


def outputs_of(result: Any) -> dict[str, Tensor]:
    """Names the parts of what an attention function returned."""
    parts = result if isinstance(result, tuple | list) else [result]
    if not parts or not isinstance(parts[0], Tensor):
        raise _core.InputError(f"the result is {result!r:.80}; it must be out, or (out, lse, ...)")
    return {name: x for name, x in zip(("out", "lse"), parts, strict=False) if isinstance(x, Tensor)}


def _plain(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [-1 if item is None else _plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def _after_appending(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The call that reads the same keys from the caches alone."""
    rest = dict(arguments)
    if any(rest.get(name) is None for name in ("k", "k_cache", "cache_seqlens")):
        return rest
    k, starts = rest.pop("k"), rest.get("cu_seqlens_k_new")
    rest.pop("v", None)
    added = k.shape[1] if starts is None else starts.diff()
    rest["cache_seqlens"] = rest["cache_seqlens"] + added
    return rest


def convert_pt(source: StrPath, target: StrPath) -> None:
    """Turns a dictionary of `save_case`'s keywords, written by `torch.save`, into a case file."""
    try:
        saved = torch.load(source, map_location="cpu", weights_only=True)
    except OSError:
        raise
    except Exception as error:  # A damaged or unsafe pickle can raise anything.
        raise _core.InputError(
            f"{source} is not a torch.save file of tensors and plain values ({type(error).__name__})"
        ) from error
    if not isinstance(saved, Mapping):
        raise _core.InputError(f"{source} holds a {type(saved).__name__}; it must hold a dictionary")
    save_case(target, **{str(name): value for name, value in saved.items()})
