"""SGLang's `sgl_kernel.merge_state_v2`."""

from torch import Tensor

from . import _core


def merge_state_v2(
    v_a: Tensor,
    s_a: Tensor,
    v_b: Tensor,
    s_b: Tensor,
    v_merged: Tensor | None = None,
    s_merged: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Attention over two disjoint sets of keys, from each one's output and log-sum-exp.

    Outputs are [tokens, heads, size], and LSEs [tokens, heads] in natural log; a transposed view will do. An
    infinite LSE marks an empty side. Two empty sides give 0 and -inf.
    """
    return _core.merge(v_a, s_a.float(), v_b, s_b.float(), v_merged, s_merged)
