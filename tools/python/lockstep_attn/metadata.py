"""SGLang's attention metadata, built on the device of its inputs. docs/metadata.md lists the ops and fields.

A field is a tensor, an integer, a flag, or a forward mode or its name. None is like no field at all. Invalid
values raise at once on the CPU. On the GPU the kernels stay in bounds, and `check_indices` raises later.
"""

from typing import Any

import torch
from torch import Tensor

from . import _core

OPS = _core.transform_names


def transform(op: str, /, **fields: Any) -> dict[str, Tensor]:
    """Runs an op and returns its outputs. One that is among `fields` is written in place.

    The outputs' sizes depend on lengths such as `seq_lens`. If those are on the GPU, pass their values as
    `seq_lens_cpu` and so on too, or the call waits for the device to read them.
    """
    return _core.transform(op, fields)


def transform_into(op: str, /, **fields: Any) -> None:
    """Runs an op whose outputs are all among `fields`, as from an earlier `transform`.

    It neither allocates nor waits, so a CUDA graph can capture it.
    """
    _core.transform_into(op, fields)


class GraphState:
    """The buffers of `fa_metadata`, `triton_metadata` or `serving_metadata` in one forward mode."""

    def __init__(self, op: str, /, device: torch.device | str, **config: Any) -> None:
        """`config` has what never changes: forward_mode, max_bs, page_size, context_len, and so on."""
        self._config = config  # The state reads its tensors.
        self._anchor = torch.empty(0, device=device)
        self._state = _core.GraphState(op, config, self._anchor)

    def capture(self, bs: int) -> dict[str, Tensor]:
        """The views of the buffers that a graph of `bs` requests reads."""
        return self._state.capture(bs, self._anchor)

    def replay(self, **batch: Any) -> None:
        """Refills the buffers for a padded batch whose first `raw_bs` requests are real."""
        self._state.replay(self._config | batch, self._anchor)
