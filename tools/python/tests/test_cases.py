import subprocess
import sys

import numpy as np
import pytest
import torch
from support import normal, packed_call, paged_call, same_bits

from lockstep_attn import (
    InputError,
    attention,
    capture,
    convert_pt,
    flash_attn_varlen_func,
    flash_attn_with_kvcache,
    load_case,
    save_case,
)
from lockstep_command import PROGRAM


def reproduces(path):
    arguments, outputs = load_case(path)
    computed = dict(zip(("out", "lse"), attention(**arguments, return_softmax_lse=True), strict=True))
    return "out" in outputs and all(same_bits(stored, computed[name]) for name, stored in outputs.items())


def test_a_capture_holds_the_pages_read_and_the_result(device, tmp_path):
    folder = tmp_path / "café calls"
    call = paged_call(device=device) | {"window_size": (np.int64(20), 0), "softcap": np.float32(3)}
    out, lse = capture(flash_attn_with_kvcache, folder)(**call, return_softmax_lse=True)
    path = folder / "call-0.safetensors"
    arguments, outputs = load_case(path)
    assert len(arguments["k_cache"]) <= 3 + 2 + 3 + 1 < len(call["k_cache"])
    assert same_bits(outputs["out"], out)
    assert same_bits(outputs["lse"], lse)
    assert reproduces(path)
    subprocess.run([PROGRAM, "run", path, "-o", tmp_path / "result.safetensors"], check=True)


def test_positional_arguments_follow_the_wrapped_function(tmp_path):
    def reordered(query, keys, values, softmax_scale, causal=True):
        return flash_attn_with_kvcache(query, keys, values, softmax_scale=softmax_scale, causal=causal)

    def opaque_varlen(*args, **kwargs):
        return flash_attn_varlen_func(*args, **kwargs)

    capture(reordered, tmp_path)(*normal(3, 2, 9, 2, 64), 0.3)
    capture(opaque_varlen, tmp_path)(*list(packed_call(paged_call()).values())[:7], causal=True)
    assert [reproduces(path) for path in tmp_path.iterdir()] == [True, True]


def test_mla_and_fp8_cases(device, tmp_path):
    wrapped = capture(flash_attn_with_kvcache, tmp_path)
    q, cache = normal(1, 2, 4, 576, device=device), normal(1, 40, 1, 576, device=device)
    wrapped(q, cache, cache[..., :512], cache_seqlens=33)
    wrapped(q[..., 512:], cache[..., 512:], cache[..., :512], qv=q[..., :512])
    scale = torch.tensor(0.3, device=device)
    wrapped(
        **paged_call(dtype=torch.float8_e4m3fn, device=device), k_descale=scale, v_descale=scale.expand(3, 2)
    )
    assert [reproduces(path) for path in tmp_path.iterdir()] == [True] * 3


def test_limit_and_when_choose_calls_and_nothing_is_overwritten(tmp_path):
    (tmp_path / "call-0.safetensors").write_text("mine")
    wrapped = capture(flash_attn_with_kvcache, tmp_path, limit=2, when=lambda call: call["softcap"] > 1)
    for softcap in range(5):
        wrapped(**paged_call(), softcap=softcap)
    assert (tmp_path / "call-0.safetensors").read_text() == "mine"
    assert [load_case(path).arguments["softcap"] for path in sorted(tmp_path.iterdir())[1:]] == [2, 3]


@pytest.mark.gpu
def test_a_call_inside_a_graph_is_not_saved(tmp_path):
    call = paged_call(device="cuda")
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        capture(flash_attn_with_kvcache, tmp_path)(**call)
    assert not list(tmp_path.iterdir())


def test_a_call_that_no_case_can_express_leaves_no_file(tmp_path):
    with pytest.raises(InputError, match="rotary_cos"):
        capture(lambda q, k_cache, v_cache, **_: q, tmp_path)(**paged_call(), rotary_cos=normal(8, 8))
    assert not list(tmp_path.iterdir())


def test_a_pt_dictionary_as_people_save_it(tmp_path):
    call = paged_call() | {"window_size": (9, 0), "softmax_scale": 0.25}
    saved = call | {"out": flash_attn_with_kvcache(**call), "window_size": torch.tensor([9, 0]), "causal": 1}
    saved |= {"softmax_scale": torch.tensor(0.25), "q": torch.nn.Parameter(call["q"]), "sinks": None}
    torch.save(saved | {"layer": 3, "notes": torch.zeros(2, dtype=torch.int16)}, tmp_path / "dump.pt")
    with pytest.warns(UserWarning, match="left out: (layer, notes|notes, layer)"):
        convert_pt(tmp_path / "dump.pt", tmp_path / "case.safetensors")
    assert reproduces(tmp_path / "case.safetensors")


class Unsafe:
    def __reduce__(self):
        return print, ("ran",)


@pytest.mark.parametrize(
    ("saved", "message"), [({"q": Unsafe()}, "plain values"), ([1], "holds a list"), ({}, "q is missing")]
)
def test_a_bad_pt_file_is_refused(tmp_path, capsys, saved, message):
    torch.save(saved, tmp_path / "dump.pt")
    with pytest.raises(InputError, match=message):
        convert_pt(tmp_path / "dump.pt", tmp_path / "case.safetensors")
    assert not capsys.readouterr().out
    assert not (tmp_path / "case.safetensors").exists()


def test_the_converters_command(tmp_path):
    call = paged_call()
    torch.save(call | {"out": flash_attn_with_kvcache(**call)}, tmp_path / "dump.pt")
    command = [sys.executable, "-m", "lockstep_attn.convert", tmp_path / "dump.pt"]
    assert subprocess.run([*command, tmp_path / "dump.pt"]).returncode == 2
    assert subprocess.run([*command, tmp_path / "case.safetensors"]).returncode == 0
    assert reproduces(tmp_path / "case.safetensors")


def test_a_loaded_case_can_be_changed(tmp_path):
    save_case(tmp_path / "case", **paged_call())
    load_case(tmp_path / "case").arguments["q"].zero_()
    assert load_case(tmp_path / "case").arguments["q"].any()
