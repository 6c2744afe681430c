"""Lockstep as SGLang's `--attention-backend lockstep`. docs/sglang.md says how to start a server with it."""

import functools
import os
from typing import Any

NAME = "lockstep"


def names() -> list[str]:
    """SGLang allows some models and options only with backends that it knows, so we can stand in for one."""
    return [NAME, "fa3"] if os.environ.get("LOCKSTEP_REPLACES_FA3") == "1" else [NAME]


@functools.cache
def register() -> None:
    """Adds the backend to SGLang. Every process of a server needs this before it builds its model runner."""
    from sglang.srt import server_args
    from sglang.srt.layers.attention.attention_registry import register_attention_backend

    from .backend import IS_PLUGIN_ERA, LockstepBackend

    server_args.add_attention_backend_choices([NAME])
    server_args.add_deterministic_attention_backend_choices([NAME])
    server_args.add_radix_supported_deterministic_attention_backend_choices([NAME])
    for name in names():
        register_attention_backend(name)(LockstepBackend)
    if not IS_PLUGIN_ERA:
        _register_for_drafts()


def _register_for_drafts() -> None:
    """SGLang picks a draft model's backends from fixed tables, which it passes through one method."""
    from sglang.srt.speculative.draft_utils import DraftBackendFactory

    from .backend import LockstepBackend, LockstepDraftBackend

    choose = DraftBackendFactory._create_backend

    def choose_or_lockstep(factory: Any, option: str, table: dict[str, Any], error: str) -> Any:
        decodes = table["fa3"] == factory._create_fa3_decode_backend
        make = functools.partial(
            LockstepDraftBackend if decodes else LockstepBackend, factory.draft_model_runner
        )
        return choose(factory, option, table | dict.fromkeys(names(), make), error)

    DraftBackendFactory._create_backend = choose_or_lockstep
