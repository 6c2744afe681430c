"""Plants faults one at a time, and reports which of them the default `lockstep check` catches and shrinks.

The exit status is 1 if a fault survives, or ends the check without a report.
"""

import argparse
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from .faults import ROOT, Fault, StaleFaultError, read_faults, turned_on
from .scratch import build

TIME_LIMIT = 120


@dataclass
class Result:
    verdict: str
    caught: bool = False
    case: str = ""


def check(program: bytes, folder: Path, options: argparse.Namespace) -> Result:
    """Leaves the report and the shrunk case's files in the folder."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    copy = folder / "lockstep"
    copy.write_bytes(program)
    copy.chmod(0o755)
    arguments = ["--device", options.device, "--seed", str(options.seed), "--failures", str(folder)]
    try:
        command = [str(copy), "check", "--fail-fast", "--json", *arguments]
        run = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=TIME_LIMIT)
    except subprocess.TimeoutExpired:
        return Result(f"NO REPORT in {TIME_LIMIT} s")
    finally:
        copy.unlink()
    if run.returncode == 0:
        return Result("SURVIVED")
    if run.returncode != 1:
        return Result(f"NO REPORT, but status {run.returncode}", case=run.stderr[-500:])
    (folder / "report.json").write_text(run.stdout)
    failure = json.loads(run.stdout)["failures"][0]
    return Result(f"caught by {failure['property']}", True, failure["message"])


def try_faults(program: bytes, faults: list[Fault], options: argparse.Namespace) -> int:
    clean = check(program, options.out / "none", options)
    if clean.verdict != "SURVIVED":
        sys.exit(f"the check does not pass with no fault on: {clean.verdict}\n{clean.case}")

    def attempt(fault: Fault) -> Result:
        return check(turned_on(program, fault), options.out / str(fault.number), options)

    caught = 0
    with ThreadPoolExecutor(options.jobs) as pool:
        for fault, result in zip(faults, pool.map(attempt, faults), strict=True):
            caught += result.caught
            lines = [f"{fault.number:3} {fault.name}: {result.verdict}", *result.case.splitlines()]
            print(*lines, sep="\n      ", flush=True)
    print(f"caught {caught} of {len(faults)}; the shrunk cases are in {options.out}")
    return int(caught < len(faults))


def main() -> int:
    parser = argparse.ArgumentParser("python -m tools.mutation", description=__doc__)
    parser.add_argument("numbers", nargs="*", type=int, help="the faults to try; the default is all")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="cuda tries those in gpu/")
    parser.add_argument("--build-only", action="store_true", help="print the path of the program, and stop")
    parser.add_argument("--program", type=Path, help="from --build-only, perhaps on another machine")
    parser.add_argument("--out", type=Path, default=ROOT / "build-mutation/cases", help="for shrunk cases")
    parser.add_argument("--seed", type=int, default=1, help="of the check")
    parser.add_argument("--jobs", type=int, default=1, help="faults to try at once")
    options = parser.parse_args()
    faults = [fault for fault in read_faults() if fault.device == options.device]
    if unknown := set(options.numbers) - {fault.number for fault in faults}:
        parser.error(f"these are not faults for {options.device}: {sorted(unknown)}")
    try:
        program = options.program or build(ROOT / "build-mutation" / options.device, faults, options.device)
        if options.build_only:
            print(program)
            return 0
        chosen = [fault for fault in faults if not options.numbers or fault.number in options.numbers]
        return try_faults(program.read_bytes(), chosen, options)
    except (StaleFaultError, OSError, subprocess.CalledProcessError) as error:
        parser.exit(2, f"{error}\n")


if __name__ == "__main__":
    sys.exit(main())
