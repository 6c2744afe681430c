"""The README's chart."""

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter

from .libraries import CUDNN, FA3_CHOSEN, FA3_FIXED, FLASHINFER, LOCKSTEP
from .results import RECORDED, Results, Timing

STYLES: dict[str, dict[str, Any]] = {
    LOCKSTEP: {"color": "#0072b2", "marker": "o", "s": 46, "zorder": 4},
    FA3_FIXED: {"color": "#d55e00", "marker": "s", "s": 36, "zorder": 3},
    FA3_CHOSEN: {"color": "#e69f00", "marker": "|", "s": 170, "linewidths": 2.2, "zorder": 5},
    FLASHINFER: {"color": "#009e73", "marker": "^", "s": 36, "zorder": 2},
    CUDNN: {"color": "#777777", "marker": "x", "s": 30, "zorder": 2},
}


def _panel(axes: Any, timings: list[Timing], title: str) -> None:
    rows = list(dict.fromkeys(timing.work for timing in timings))
    for library in dict.fromkeys(timing.library for timing in timings):
        own = [timing for timing in timings if timing.library == library]
        style = STYLES[library.removesuffix(" (recorded)")]
        axes.scatter([t.figure for t in own], [rows.index(t.work) for t in own], label=library, **style)
    axes.set_yticks(range(len(rows)), [row.removeprefix("prefill ") for row in rows])
    axes.invert_yaxis()
    axes.set_title(title, loc="left", fontsize=10)
    axes.grid(color="#e8e8e8")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)


def draw(results: Results, page: int, path: Path) -> None:
    """The file's suffix chooses its format."""
    figure = Figure(figsize=(11, 6.2), layout="constrained")
    decode, prefill = figure.subplots(1, 2, width_ratios=[3, 2])
    for axes, title in [
        (decode, "Decode and verify: microseconds, lower is better"),
        (prefill, "Causal prefill: TFLOP/s, higher is better"),
    ]:
        _panel(axes, [t for t in results.select(prefill=axes is prefill) if t.page == page], title)
    decode.set_xscale("log", subs=[2, 5])
    decode.xaxis.set_major_formatter(ScalarFormatter())
    decode.xaxis.set_minor_formatter(ScalarFormatter())
    prefill.set_xlim(left=0)
    handles = {h.get_label(): h for axes in (decode, prefill) for h in axes.get_legend_handles_labels()[0]}
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=len(handles), frameon=False)
    caption = f"{results.card}, bf16, page size {page}"
    if any(label.endswith("(recorded)") for label in handles):
        caption += f"\nFA3's times were recorded in an earlier run, on an {Results.read(RECORDED).card}"
    figure.suptitle(caption, fontsize=10)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "lockstep"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
