"""SGLang's attention for PyTorch tensors: Hopper kernels on a GPU, and the same bits on a CPU."""

from ._core import DeviceError, InputError, check_indices, gpu_unusable_reason
from ._core import version as __version__
from .flash_attn import UnsupportedError, flash_attn_varlen_func, flash_attn_with_kvcache
from .general import attention

__all__ = [
    "DeviceError",
    "InputError",
    "UnsupportedError",
    "__version__",
    "attention",
    "check_indices",
    "flash_attn_varlen_func",
    "flash_attn_with_kvcache",
    "gpu_unusable_reason",
]
