import pytest
import torch

from lockstep_attn import InputError, flash_attn_varlen_func, flash_attn_with_kvcache, load_case
from lockstep_attn.harness import check


def test_lockstep_keeps_every_invariance(device, tmp_path):
    report = check(flash_attn_with_kvcache, cases=20, device=device, folder=tmp_path)
    assert not report.broken, str(report)
    assert len(report.kept) >= 4


def test_a_varlen_function(tmp_path):
    report = check(flash_attn_varlen_func, cases=20, features=["packed", "mixed", "window"], folder=tmp_path)
    assert report.kept
    assert not report.broken, str(report)


def test_a_function_that_depends_on_its_batch_is_caught_and_shrunk(tmp_path):
    def neighbourly(q, k_cache, v_cache, cache_seqlens, **others):
        out, lse = flash_attn_with_kvcache(q, k_cache, v_cache, cache_seqlens=cache_seqlens, **others)
        return (out.view(torch.int16) ^ (len(cache_seqlens) > 1)).view(out.dtype), lse

    report = check(neighbourly, "attention/batch", "attention/pages", cases=30, folder=tmp_path)
    assert (report.broken, report.kept) == (["attention/batch"], ["attention/pages"])
    case = report.failures[0].case
    calls = [load_case(path) for path in (case, case.with_suffix(".second.safetensors"))]
    assert sorted(len(call.arguments["cache_seqlens"]) for call in calls) == [1, 2]
    assert all("out" in call.outputs for call in calls)


def test_an_exception_is_a_failure_with_its_text(tmp_path):
    def failing(*_, **__):
        raise IndexError("two\nlines")

    report = check(failing, "attention/batch", cases=5, folder=tmp_path)
    assert "IndexError: two lines" in report.failures[0].message


def test_a_function_that_takes_no_case_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"nothing was checked.*the function has no argument cache_seqlens"):
        check(lambda q, k, v: q, cases=5, folder=tmp_path)


def test_an_interrupt_reaches_the_caller(tmp_path):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        check(interrupted, folder=tmp_path)


def test_an_unknown_feature_is_named(tmp_path):
    with pytest.raises(InputError, match="no feature 'alibi'"):
        check(flash_attn_with_kvcache, features=["alibi"], folder=tmp_path)
