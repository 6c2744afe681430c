"""The published SGLang's classes, imported without its GPU libraries, which these tests never call."""
# ruff: noqa: F401

import importlib.metadata
import importlib.util
import sys
import warnings
from unittest import mock

import pytest

if not importlib.util.find_spec("sglang") or importlib.metadata.version("sglang") != "0.5.9":
    pytest.skip("these tests build the classes of sglang 0.5.9", allow_module_level=True)

for name in ("sgl_kernel", "sgl_kernel.flash_attn", "sgl_kernel.kvcacheio"):
    sys.modules[name] = mock.NonCallableMock()

# Seeing no GPU, SGLang takes its plain PyTorch paths, which work on CUDA tensors too.
with mock.patch("torch.cuda.is_available", return_value=False), warnings.catch_warnings():
    warnings.simplefilter("ignore")
    from sglang.srt.configs.model_config import AttentionArch
    from sglang.srt.layers.attention import attention_registry, flashattention_backend
    from sglang.srt.layers.radix_attention import AttentionType, RadixAttention
    from sglang.srt.mem_cache.memory_pool import MHATokenToKVPool, MLATokenToKVPool, ReqToTokenPool
    from sglang.srt.mem_cache.swa_memory_pool import SWAKVPool
    from sglang.srt.model_executor import cuda_graph_runner
    from sglang.srt.model_executor.forward_batch_info import ForwardBatch, ForwardMode
    from sglang.srt.models.deepseek_common import attention_backend_handler
    from sglang.srt.server_args import ServerArgs, set_global_server_args_for_scheduler
    from sglang.srt.speculative.draft_utils import DraftBackendFactory
    from sglang.srt.speculative.eagle_info import EagleDraftInput, EagleVerifyInput
