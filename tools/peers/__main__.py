import argparse
from pathlib import Path

import torch

import lockstep_attn

from . import gpu, host
from .results import Results
from .work import ROWS


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m tools.peers", description="Times Lockstep beside its peers.")
    commands = parser.add_subparsers(dest="command", required=True)
    timing = commands.add_parser("gpu", help="time the kernels and each peer that is importable")
    timing.add_argument("--only", default="", help="time the rows whose names contain this text")
    timing.add_argument("--pages", type=int, nargs="+", choices=[1, 16, 64, 128, 256], default=[1, 64])
    timing.add_argument("--save", type=Path, help="write the times to this JSON file")
    chart = commands.add_parser("chart", help="print saved times and draw them")
    chart.add_argument("times", type=Path, help="a file from gpu --save")
    chart.add_argument("picture", type=Path, help="an .svg or .png file to write")
    commands.add_parser("cpu", help="time the CPU reference beside PyTorch's fp32 attention")
    commands.add_parser("call", help="time what a GPU call costs on the host")
    return parser


def _time_gpu(only: str, pages: list[int], save: Path | None) -> None:
    rows = [work for work in ROWS if only in work.name]
    if not rows:
        raise ValueError(f"--only is {only!r}, which is in no row's name")
    software = f"PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}"
    results = Results(torch.cuda.get_device_name(), software, list(gpu.measure(rows, pages)))
    print(results.with_recorded_fa3().tables())
    if save:
        results.write(save)


def _chart(times: Path, picture: Path) -> None:
    from .chart import draw  # Only this command needs Matplotlib.

    results = Results.read(times).with_recorded_fa3()
    draw(results, max(timing.page for timing in results.timings), picture)
    print(results.tables())


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    try:
        if options.command in ("gpu", "call") and (reason := lockstep_attn.gpu_unusable_reason()):
            raise ValueError(reason)
        if options.command == "gpu":
            _time_gpu(options.only, options.pages, options.save)
        elif options.command == "chart":
            _chart(options.times, options.picture)
        else:
            print(host.cpu_table() if options.command == "cpu" else host.call_cost_table())
    except (OSError, ValueError) as error:
        parser.exit(2, f"error: {error}\n")


if __name__ == "__main__":
    main()
