"""Draws the sweeps that `tutti-bench -J` has written: a panel for each kind of run."""

import argparse
import json
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

NEWEST_VERSION = 1
METRICS = {"time": "µs an operation", "bus_bw": "bus bandwidth, GB/s"}


@dataclass(frozen=True)
class Point:
    panel: str
    line: str
    size: int
    value: float


def read_points(path: Path, metric: str) -> list[Point]:
    """Takes the out-of-place side of a row, if it has one."""
    run = json.loads(path.read_bytes())
    if not isinstance(run, dict) or run.get("format") != "tutti-bench":
        raise ValueError("it is not from tutti-bench; give a file that -J has written")
    if run["version"] > NEWEST_VERSION:
        raise ValueError(f"it has version {run['version']}; use the release that wrote it")
    if not run["results"]:
        raise ValueError(f"`{run['subject']}` has no sizes to draw; give a sweep")
    way = "pipelined" if run["blocking"] == 0 else "awaited"
    ranks = "1 rank" if run["ranks"] == 1 else f"{run['ranks']} ranks"
    panel = f"{way.capitalize()}, {ranks}\n{run['machine']}"
    points = []
    for row in run["results"]:
        side = row["out_of_place"] or row["in_place"]
        case = " ".join(
            [run["subject"]]
            + [
                f"{key} {row[key]}"
                for key in ("type", "redop", "root")
                if any(other[key] != row[key] for other in run["results"])
            ]
        )
        size, own = int(row["size"]), float(side[metric])
        points.append(Point(panel, f"{run['library']}, {case}", size, own))
        if raw := side.get("raw_time"):
            value = raw if metric == "time" else own * side["time"] / raw
            points.append(Point(panel, f"raw NCCL, {case}", size, value))
    return [point for point in points if point.size > 0]


def name_size(size: float, _place: object) -> str:
    for unit in ("B", "KiB", "MiB"):
        if size < 1024:
            return f"{size:g} {unit}"
        size /= 1024
    return f"{size:g} GiB"


def draw(points: list[Point], metric: str) -> Figure:
    panels: dict[str, dict[str, list[Point]]] = defaultdict(lambda: defaultdict(list))
    for point in points:
        panels[point.panel][point.line].append(point)
    figure = Figure(figsize=(5.5 * len(panels), 4), layout="constrained")
    for place, (title, lines) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), place, title=title, ylabel=METRICS[metric])
        for name, line in lines.items():
            style = "k:" if name.startswith("raw NCCL") else ".-"
            axes.plot(
                [each.size for each in line], [each.value for each in line], style, label=name
            )
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_locator(LogLocator(base=32, subs=[1], numticks=20))
        axes.xaxis.set_major_formatter(FuncFormatter(name_size))
        if metric == "time":
            axes.set_yscale("log")
            axes.yaxis.set_major_locator(LogLocator(subs=[1, 2, 5]))
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter(NullFormatter())
        axes.grid(alpha=0.3)
        axes.legend(fontsize="small")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True, help="an .svg or a .png")
    parser.add_argument("--metric", choices=METRICS, default="time")
    arguments = parser.parse_args()
    points = []
    for path in arguments.files:
        try:
            points += read_points(path, arguments.metric)
        except (KeyError, TypeError) as error:
            sys.exit(f"plot.py: {path} is damaged ({error!r}); run tutti-bench again")
        except (OSError, ValueError) as error:
            sys.exit(f"plot.py: cannot read {path}: {error}")
    if not points:
        sys.exit("plot.py: all sizes are 0 bytes; give a sweep that moves data")
    # The same results give the same file.
    matplotlib.rcParams.update({"svg.hashsalt": "tutti", "svg.fonttype": "none"})
    try:
        draw(points, arguments.metric).savefig(arguments.output, metadata={"Date": None})
    except (OSError, ValueError) as error:
        sys.exit(f"plot.py: cannot write {arguments.output}: {error}")


if __name__ == "__main__":
    main()
