"""Runs the guide, and the first example of the package's page."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from lockstep_command import PROGRAM

DOCS = Path(__file__).parents[3] / "docs"


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", (DOCS / page).read_text(), re.MULTILINE | re.DOTALL)


def run_python(source):
    sys.modules.pop("my_attention", None)
    exec(source, {})


def run_console(session):
    command, _, shown = session.removeprefix("$ ").partition("\n")
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    assert done.returncode == int("same: no" in shown), done.stderr
    pattern = ".*".join(map(re.escape, re.split(r"\.\.\.\n?", shown)))
    assert re.fullmatch(pattern, done.stdout, re.DOTALL), done.stdout


def test_the_guide(tmp_path, monkeypatch):
    shutil.copy(DOCS / "examples" / "my_attention.py", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{PROGRAM.parent}:{os.environ['PATH']}")
    steps = blocks("guide.md")
    for language, text in steps:
        {"python": run_python, "console": run_console}[language](text)
    assert any("cause: window off by one" in text for _, text in steps)
    assert (tmp_path / "report.html").exists()


def test_the_first_example():
    names = {}
    exec(blocks("python.md")[0][1], names)
    assert (names["out"].shape, names["lse"].shape) == ((2, 1, 8, 128), (2, 8, 1))
