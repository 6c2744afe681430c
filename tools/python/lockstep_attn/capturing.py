"""Saving the calls of someone else's attention function."""

import functools
import inspect
import itertools
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import torch

from .cases import StrPath, outputs_of, save_case
from .flash_attn import flash_attn_varlen_func, flash_attn_with_kvcache

P = ParamSpec("P")
R = TypeVar("R")


def capture(
    function: Callable[P, R],
    folder: StrPath,
    *,
    limit: int | None = 100,
    when: Callable[[dict[str, Any]], bool] | None = None,
) -> Callable[P, R]:
    """Wraps a function that has the signature of `flash_attn_with_kvcache` or `flash_attn_varlen_func`.

    Each call is saved with its result as `folder/call-N.safetensors`, under the lowest N that is free, until
    `limit` are saved. `when` chooses calls: it gets the arguments by name, with `out` and any `lse`. A call
    made while a CUDA graph is being captured has no values yet, and is not saved.
    """
    directory = Path(folder)
    directory.mkdir(parents=True, exist_ok=True)
    paths = (directory / f"call-{number}.safetensors" for number in itertools.count())
    lock = threading.Lock()
    saved = 0

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        nonlocal saved
        result = function(*args, **kwargs)
        with lock:
            if (limit is None or saved < limit) and not _capturing_graph():
                call = _by_name(function, args, kwargs) | outputs_of(result)
                if when is None or when(call):
                    _save_new(next(filter(_claim, paths)), call)
                    saved += 1
        return result

    return wrapper


def _capturing_graph() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def _claim(path: Path) -> bool:
    """Other wrappers and other ranks may share the folder."""
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def _save_new(path: Path, call: dict[str, Any]) -> None:
    try:
        save_case(path, **call)
    except BaseException:
        path.unlink()
        raise


def _by_name(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Goes by the function's own parameters, whose order differs between releases, where it names them."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    packed = "varlen" in getattr(function, "__name__", "") or {"cu_seqlens_k", "max_seqlen_k"} & {
        *names,
        *kwargs,
    }
    standard = list(
        inspect.signature(flash_attn_varlen_func if packed else flash_attn_with_kvcache).parameters
    )
    operands = dict(zip(names, standard[:3], strict=False))
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
    given = dict(zip(names + standard[len(names) :], args, strict=False)) | kwargs
    return {operands.get(name, name): value for name, value in (defaults | given).items()}
