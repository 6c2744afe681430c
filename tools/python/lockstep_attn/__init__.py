"""SGLang's attention for PyTorch tensors: Hopper kernels on a GPU, and the same bits on a CPU."""

import torch  # noqa: F401 (First, so that the extension shares its OpenMP threads.)

from . import metadata, serving
from ._core import DeviceError, InputError, check_indices, gpu_unusable_reason
from ._core import version as __version__
from .capturing import capture
from .cases import convert_pt, load_case, save_case
from .flash_attn import UnsupportedError, flash_attn_varlen_func, flash_attn_with_kvcache
from .gated_delta import (
    check_gated_delta,
    chunk_gated_delta_rule,
    fused_recurrent_gated_delta_rule,
    recompute_w_u_fwd,
)
from .general import attention
from .merge import merge_state_v2

__all__ = [
    "DeviceError",
    "InputError",
    "UnsupportedError",
    "__version__",
    "attention",
    "capture",
    "check_gated_delta",
    "check_indices",
    "chunk_gated_delta_rule",
    "convert_pt",
    "flash_attn_varlen_func",
    "flash_attn_with_kvcache",
    "fused_recurrent_gated_delta_rule",
    "gpu_unusable_reason",
    "load_case",
    "merge_state_v2",
    "metadata",
    "recompute_w_u_fwd",
    "save_case",
    "serving",
]
