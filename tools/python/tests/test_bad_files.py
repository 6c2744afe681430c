"""Damaged and awkward files, through the real command under a memory cap, and through `load_case`."""

import json
import os
import resource
import shutil
import socket
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch
from safetensors.torch import load_file, save, save_file
from support import paged_call

from lockstep_attn import InputError, flash_attn_with_kvcache, load_case
from lockstep_command import PROGRAM

GOLDEN = Path(__file__).parents[3] / "golden"
LINE = '{"op": "chunk_indices", "in": {"cu_seqlens": [0, 70], "chunk_size": 64}}\n'


def lockstep(*arguments, file_size=resource.RLIM_INFINITY, keep_signals=True):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_size, file_size))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    return subprocess.run(
        [PROGRAM, *arguments, "--device=cpu"],
        capture_output=True,
        text=True,
        errors="replace",
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        preexec_fn=cap,
        restore_signals=keep_signals,
    )


def assert_refused(run, cause):
    assert (run.returncode, run.stdout) == (2, "")
    assert cause in run.stderr


def tensors():
    torch.manual_seed(0)
    return {name: value for name, value in paged_call().items() if torch.is_tensor(value)}


def with_entry(name, **changes):
    whole = save(tensors())
    end = 8 + int.from_bytes(whole[:8], "little")
    header = json.loads(whole[8:end])
    header[name] |= changes
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + whole[end:]


def with_value(name, value):
    changed = tensors()
    return save(changed | {name: torch.full_like(changed[name], value)})


def without_data(**shapes):
    return save({name: torch.empty(shape, dtype=torch.bfloat16) for name, shape in shapes.items()})


BAD_CASES = {
    "too few for a safetensors file": lambda: b"",
    "it is truncated, or is not safetensors": lambda: save(tensors())[:100],
    "is it truncated?": lambda: save(tensors())[:-1],
    "the header length is 4611686018427387904": lambda: (1 << 62).to_bytes(8, "little") + b"{}",
    "q: data_offsets ends at 1099511627776": lambda: with_entry("q", data_offsets=[0, 1 << 40]),
    "k_cache: shape [1000000000, 16, 2, 64]": lambda: with_entry("k_cache", shape=[10**9, 16, 2, 64]),
    "is not a possible size": lambda: with_entry("q", shape=[1 << 40, 1 << 40]),
    "the batch size is 1073741824": lambda: without_data(
        q=(1 << 30, 0, 1, 64), k_cache=(1 << 30, 0, 1, 64), v_cache=(1 << 30, 0, 1, 64)
    ),
    "page_table[0][0] is 2147483647": lambda: with_value("page_table", 2**31 - 1),
    "page_table[0][0] is -1": lambda: with_value("page_table", -1),
    "cache_seqlens[0] is 2000000000": lambda: with_value("cache_seqlens", 2 * 10**9),
    "softcap is 'lots'": lambda: save(tensors(), {"softcap": "lots"}),
    "set kind in __metadata__": lambda: save(tensors() | {"beta": torch.zeros(3)}),
}


@pytest.mark.parametrize("cause", BAD_CASES)
def test_a_bad_case_is_refused_with_its_cause(tmp_path, cause):
    case, output = tmp_path / "un café.safetensors", tmp_path / "out"
    case.write_bytes(BAD_CASES[cause]())
    assert_refused(lockstep("run", case, "-o", output), cause)
    assert_refused(lockstep("explain", case), cause)
    assert not output.exists()
    with pytest.raises(InputError) as refusal:
        load_case(case)
    assert cause in str(refusal.value)


def test_scalars_as_people_write_them(tmp_path):
    expected = flash_attn_with_kvcache(**tensors(), causal=True, window_size=(9, 0), num_splits=1)
    for scalars in [
        {"causal": "1", "window_size": "(9, 0)", "num_splits": "true", "softcap": "None"},
        {"causal": "True\r\n", "window_size": " [9.0,0] ", "layer": "é", "sinks": "null"},
    ]:
        save_file(tensors() | {"notes": torch.zeros(2, dtype=torch.int8)}, tmp_path / "case", scalars)
        assert lockstep("run", tmp_path / "case", "-o", tmp_path / "le résultat").returncode == 0
        assert torch.equal(load_file(tmp_path / "le résultat")["out"], expected)


@pytest.mark.parametrize("command", ["metadata", "audit"])
def test_a_bad_file_of_lines_is_refused_with_its_cause(tmp_path, command):
    path = tmp_path / "cases.jsonl"
    good = LINE.replace("}}", '}, "out": {"chunk_offsets": [0, 2]}}')
    for bad, cause in [
        (LINE[:50], "ends inside its JSON"),
        ("[" * 10**6, "is nested more than 32 deep"),
        (LINE.replace("70", "NaN"), "is not JSON"),
    ]:
        path.write_text(good + bad)
        assert_refused(lockstep(command, path), f"cases.jsonl:2: the line {cause}")
    path.write_text(good)
    os.truncate(path, 3 << 30)
    assert_refused(lockstep(command, path), "cases.jsonl:2: the line is longer than the limit, 256 MiB")
    assert_refused(lockstep(command, tmp_path), "Is a directory")
    assert_refused(lockstep(command, tmp_path / "none"), "No such file")


def test_brackets_in_text_and_many_extra_objects_do_not_matter(tmp_path):
    extra = json.loads(LINE) | {"note": '\\"' + "[" * 50, "log": [{}] * 100_000}
    (tmp_path / "cases").write_text(LINE + json.dumps(extra))
    first, second = lockstep("metadata", tmp_path / "cases").stdout.splitlines()
    assert first == second


def test_two_results_of_another_library_need_no_kind(tmp_path):
    o, state = torch.zeros(1, 3, 2, 8), torch.zeros(1, 2, 8, 8)
    save_file({"o": o, "final_state": state}, tmp_path / "a")
    save_file({"o": o + 1, "final_state": state}, tmp_path / "b")
    assert lockstep("diff", tmp_path / "a", tmp_path / "a").returncode == 0
    run = lockstep("diff", tmp_path / "a", tmp_path / "b")
    assert run.returncode == 1
    assert "o: 48 of 48 differ" in run.stdout


def test_a_manifest_may_be_saved_on_windows(tmp_path):
    shutil.copy(GOLDEN / "merge-bf16.safetensors", tmp_path)
    manifest = json.loads((GOLDEN / "manifest.json").read_text())
    manifest |= {
        "cases": {"merge-bf16": manifest["cases"]["merge-bf16"] | {"by": "é"}},
        "format_version": 1.0,
    }
    (tmp_path / "manifest.json").write_text(
        json.dumps(manifest, indent=2) + "\n\n", "utf-8-sig", newline="\r\n"
    )
    assert lockstep("golden", "diff", tmp_path).returncode == 0


@pytest.mark.parametrize("killed", [True, False], ids=["killed", "disk full"])
def test_a_recording_that_stops_while_it_writes_leaves_a_directory_that_passes(tmp_path, killed):
    golden = tmp_path / "golden"
    assert lockstep("golden", "record", golden).returncode == 0
    before = {path: path.read_bytes() for path in golden.iterdir()}
    save_file(tensors(), tmp_path / "a.safetensors")
    save_file(tensors() | {"ballast": torch.zeros(1 << 20)}, tmp_path / "b.safetensors")
    extra = sorted(tmp_path.glob("*.safetensors"))
    # Past the size limit a write raises SIGXFSZ or, since Python ignores that signal, fails.
    run = lockstep("golden", "record", golden, *extra, file_size=2 << 20, keep_signals=killed)
    assert run.returncode < 0 if killed else "File too large" in run.stderr
    assert {path: path.read_bytes() for path in golden.iterdir() if path.is_file()} == before
    assert lockstep("golden", "diff", golden).returncode == 0
    assert lockstep("golden", "record", golden, *extra).returncode == 0
    assert len(list(golden.iterdir())) == len(before) + 2


def test_a_files_name_stays_text_in_the_page(tmp_path):
    case = tmp_path / os.fsdecode(b"<img src=x onerror=alert(1)> caf\xe9")
    case.write_bytes(save(tensors() | {"out": flash_attn_with_kvcache(**tensors())}))
    assert lockstep("diff", case, "--html", tmp_path / "page").returncode == 0
    page = (tmp_path / "page").read_text("utf-8")
    assert "<img" not in page
    assert "&#60;img src=x onerror=alert(1)&#62; caf\ufffd" in page


def test_a_functions_error_stays_text_in_junit(tmp_path):
    ours, theirs = socket.socketpair()
    options = [f"--subject-fd={theirs.fileno()}", f"--junit={tmp_path}/junit", f"--failures={tmp_path}"]
    command = [PROGRAM, "check", "attention/batch", "--cases=1", "--device=cpu", *options]
    with ours, subprocess.Popen(command, pass_fds=[theirs.fileno()], stdout=subprocess.DEVNULL) as child:
        theirs.close()
        for _ in ours.makefile("rb"):
            ours.sendall(b'error </failure><a b="&"> ]]> \x1b caf\xe9\n')
    assert child.returncode == 1
    assert (
        '</failure><a b="&"> ]]> ? caf\ufffd' in ElementTree.parse(tmp_path / "junit").find(".//failure").text
    )
