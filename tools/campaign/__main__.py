"""Checks a build on a GPU: many cases against the CPU, the GPU tests, and compute-sanitizer on every kernel.

The exit status is 1 if anything fails, or if a sanitizer never sees one of the program's kernels.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from .jobs import Finished, Job, run_together

ROOT = Path(__file__).resolve().parents[2]
SHARDS = 4
# Beside the shards, each topic gets one part in so many of --cases. They then take about as long.
OTHER_SHARES = {"attention": 20, "backend": 20, "gated-delta": 50, "metadata": 20}
SANITIZERS = ["memcheck", "racecheck", "initcheck"]
# Under a sanitizer: tests that reach each of the larger kernels, and random cases for as long as time allows.
SANITIZED_TESTS = {
    "bf16-prefill": "every bf16 prefill kernel*",
    "fp16-prefill": "every fp16 prefill kernel*",
    "bf16-decode": "every bf16 decode kernel*",
    "fp16-decode": "every fp16 decode kernel*",
    "delta": "every gated delta kernel*",
    "ops": "every transform*",
    "plain": "any size and layout of a plain batch*",
    "moves": "an accepted path moves*",
}
SANITIZED_PROPERTIES = {
    "attention": ["attention/gpu-equals-cpu", "attention/graph-replay"],
    "gated-delta": ["gated-delta/recurrent-gpu", "gated-delta/chunked-gpu", "gated-delta/w-u-gpu"],
    "transforms": ["metadata/gpu-equals-cpu"],
    "rows": ["backend/merge", "backend/store"],
    "serving": ["backend/routes", "metadata/bad-input", "metadata/replay"],
}


def check(programs: Path, seed: int, *arguments: object) -> list[str | Path]:
    return [programs / "lockstep", "check", "--device", "cuda", "--seed", *map(str, [seed, *arguments])]


def bit_jobs(programs: Path, options: argparse.Namespace) -> list[Job]:
    """These share the GPU, so each is the others' competing load. Each thread has a stream of its own."""
    threads = {"OMP_NUM_THREADS": str(max(len(os.sched_getaffinity(0)) // SHARDS, 2))}
    jobs = []
    for shard in range(1, SHARDS + 1):
        name = f"attention-{shard}"
        share = ["--cases", options.cases, "--shard", f"{shard}/{SHARDS}", "--junit", f"{name}.xml"]
        jobs.append(Job(name, check(programs, options.seed, "attention/gpu-equals-cpu", *share), threads))
    for topic, fraction in OTHER_SHARES.items():
        share = ["--cases", max(options.cases // fraction, 1), "--junit", f"all-{topic}.xml"]
        # Another seed, or these would repeat the shards' first cases.
        jobs.append(Job(f"all-{topic}", check(programs, options.seed + 1, topic, *share), threads))
    tests: list[str | Path] = [programs / "lockstep_tests", "[gpu]"]
    return [*jobs, Job("gpu-tests", tests, threads | {"LOCKSTEP_SOURCE_DIR": str(ROOT)})]


def sanitizer_jobs(tool: str, programs: Path, options: argparse.Namespace) -> list[Job]:
    environment = {"LOCKSTEP_EXACT_ALLOCATIONS": "1", "LOCKSTEP_LOG_KERNELS": "1", "OMP_NUM_THREADS": "1"}
    rounds = ["--cases", 20, "--minutes", options.seconds / 60]
    commands = {
        name: check(programs, options.seed, *some, *rounds) for name, some in SANITIZED_PROPERTIES.items()
    }
    commands |= {name: [programs / "lockstep_tests", tests] for name, tests in SANITIZED_TESTS.items()}
    commands["selftest"] = [programs / "lockstep", "selftest", "--device", "cuda"]
    sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", "--max-connections", "64"]
    return [Job(f"{tool}-{name}", [*sanitizer, *command], environment) for name, command in commands.items()]


def kernels_in(program: Path) -> set[str]:
    listing = subprocess.check_output(["cuobjdump", "--dump-resource-usage", program], text=True)
    return set(re.findall(r"^ Function (\S+):$", listing, re.MULTILINE))


def report(jobs: list[Finished]) -> bool:
    for job in jobs:
        totals = re.findall(r"^seed: .*\n(?:drawn.*\n)*(cases: \d+)", job.output, re.MULTILINE)
        totals += re.findall(r"\d+ test cases?|\w+ SUMMARY.*", job.output)
        print(f"{job.name:24} {job.seconds:4.0f} s  {job.verdict}", *totals, sep="; ", flush=True)
    return all(job.status == 0 for job in jobs)


def compare_bits(programs: Path, options: argparse.Namespace) -> bool:
    for stale in options.out.glob("*.xml"):
        stale.unlink()
    passed = report(run_together(bit_jobs(programs, options), options.out, options.limit))
    cases: Counter[str] = Counter()
    for results in options.out.glob("*.xml"):
        for case in ElementTree.parse(results).iter("testcase"):
            cases[case.attrib["name"]] += int(case.attrib["assertions"])
    compared = {name: count for name, count in sorted(cases.items()) if "gpu" in name}
    print(f"{cases.total()} cases passed, of which {sum(compared.values())} are GPU against CPU: {compared}")
    return passed


def sanitize(tool: str, programs: Path, options: argparse.Namespace) -> bool:
    jobs = run_together(sanitizer_jobs(tool, programs, options), options.out, options.limit)
    passed = report(jobs)
    kernels = kernels_in(programs / "lockstep")
    missed = kernels - set(re.findall(r"launching (\S+)", "".join(job.output for job in jobs)))
    print(f"{tool} saw {len(kernels - missed)} of {len(kernels)} kernels", *sorted(missed), sep="\n  not ")
    return passed and bool(kernels) and not missed


def main() -> int:
    phases = ["bits", *SANITIZERS]
    parser = argparse.ArgumentParser("python -m tools.campaign", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=phases, default=phases)
    parser.add_argument("--bin", type=Path, default=ROOT / "build/bin", help="holds lockstep and its tests")
    parser.add_argument(
        "--racecheck-bin", type=Path, default=ROOT / "build-racecheck/bin", help="from that preset"
    )
    parser.add_argument("--out", type=Path, default=ROOT / "build-campaign", help="for logs and JUnit files")
    parser.add_argument("--cases", type=int, default=100_000, help="attention batches, GPU against CPU")
    parser.add_argument("--seconds", type=float, default=15, help="of random cases under each sanitizer")
    parser.add_argument("--limit", type=float, help="seconds after which a job is stopped, and fails")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    programs = {
        p: (options.racecheck_bin if p == "racecheck" else options.bin).resolve() for p in options.only
    }
    needed = [str(folder / name) for folder in programs.values() for name in ["lockstep", "lockstep_tests"]]
    needed += ["compute-sanitizer", "cuobjdump"] if options.only != ["bits"] else []
    if missing := sorted({program for program in needed if not shutil.which(program)}):
        parser.error(f"these programs were not found: {', '.join(missing)}")
    options.out.mkdir(parents=True, exist_ok=True)
    results = [
        compare_bits(folder, options) if phase == "bits" else sanitize(phase, folder, options)
        for phase, folder in programs.items()
    ]
    print(f"{'passed' if all(results) else 'FAILED'}; the logs are in {options.out}")
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
