"""Times a send and receive to itself in tutti, raw NCCL and ProcessGroupNCCL, on one NCCL."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from torch.utils import cpp_extension

HERE = Path(__file__).resolve().parent
SIZES = [8 * 32**step for step in range(6)]
ITERATIONS = 50
BLOCKING = {"awaited": 2, "pipelined": 0}


def environment() -> dict[str, str]:
    """PyTorch's own NCCL for all, and none of ProcessGroupNCCL's optional bookkeeping."""
    bundled = Path(torch.__file__).parent.parent / "nvidia" / "nccl" / "lib"
    return os.environ | {
        "LD_LIBRARY_PATH": f"{bundled}:{os.environ.get('LD_LIBRARY_PATH', '')}",
        "TORCH_FR_BUFFER_SIZE": "0",
        "TORCH_NCCL_ENABLE_MONITORING": "0",
    }


def run(*words: object) -> str:
    command = [str(word) for word in words]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr[-3000:]}")
    return done.stdout


def build_driver(target: Path) -> None:
    package = Path(torch.__file__).parent
    includes = [package.parent / "nvidia" / "nccl" / "include"]
    includes += cpp_extension.include_paths("cuda")
    folders = cpp_extension.library_paths("cuda")
    run(
        *(
            os.environ.get("CXX", "c++"),
            "-std=c++20",
            "-O2",
            "-DUSE_C10D_NCCL",
            "-DUSE_DISTRIBUTED",
        ),
        *(HERE / "torch_driver.cpp", "-o", target),
        *(f"-isystem{folder}" for folder in includes),
        *(f"{flag}{folder}" for folder in folders for flag in ("-L", "-Wl,-rpath,")),
        "-Wl,--no-as-needed,--allow-shlib-undefined",
        *("-ltorch_cuda", "-ltorch_cpu", "-lc10_cuda", "-lc10", "-lcudart"),
    )


def time_tutti(bench: Path, way: str, file: Path) -> dict[str, Any]:
    flags = f"-b {SIZES[0]} -e {SIZES[-1]} -f 32 -n {ITERATIONS} -z {BLOCKING[way]} --repeat 101"
    run(bench, "sendrecv", "--backend", "nccl", "--raw", *flags.split(), "-J", file)
    result: dict[str, Any] = json.loads(file.read_text())
    result["command"] = f"tutti-bench sendrecv --raw {flags}"
    return result


def time_torch(*driver: object) -> dict[str, list[float]]:
    lines = run(*driver, ITERATIONS, 21, *SIZES).splitlines()
    rows = [line.split() for line in lines if line.startswith("result ")]
    return {way: [float(row[2 + place]) for row in rows] for place, way in enumerate(BLOCKING)}


def as_results(model: dict[str, Any], library: str, times: list[float]) -> dict[str, Any]:
    rows = []
    for row, time in zip(model["results"], times, strict=True):
        bandwidth = row["size"] / time / 1e3
        measured = {"time": time, "alg_bw": bandwidth, "bus_bw": bandwidth, "nwrong": 0}
        rows.append(row | {"out_of_place": measured})
    peer = {"library": library, "library_version": torch.__version__, "command": "compare_gpu.py"}
    return model | peer | {"results": rows}


def print_line(name: str, values: list[float], form: str = ".2f") -> None:
    print(f"| {name} | " + " | ".join(format(value, form) for value in values) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bench", type=Path, help="the path of tutti-bench")
    parser.add_argument("--output", type=Path, help="a folder for the results, as JSON")
    parser.add_argument("--driver", type=Path, help="where the C++ driver is kept once built")
    parser.add_argument("--build-only", action="store_true", help="build that, and stop")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        output = arguments.output or Path(scratch)
        output.mkdir(parents=True, exist_ok=True)
        driver = (arguments.driver or Path(scratch, "torch-driver")).resolve()
        if not driver.exists():
            build_driver(driver)
        if arguments.build_only:
            return
        peers = {
            "C++": time_torch(driver),
            "Python": time_torch(sys.executable, HERE / "torch_driver.py"),
        }
        for way in BLOCKING:
            own = time_tutti(arguments.bench.resolve(), way, Path(scratch, "own.json"))
            (output / f"gpu-{way}.json").write_text(json.dumps(own) + "\n")
            times = [row["out_of_place"]["time"] for row in own["results"]]
            raw = [row["out_of_place"]["raw_time"] for row in own["results"]]
            print(f"{own['machine']}, PyTorch {torch.__version__}")
            print_line(f"{way}, us", [float(size) for size in SIZES], ".0f")
            print_line("tutti", times)
            print_line("raw NCCL", raw)
            print_line("tutti less raw", [a - b for a, b in zip(times, raw, strict=True)], "+.2f")
            print_line("tutti over raw", [a / b for a, b in zip(times, raw, strict=True)], ".3f")
            for language, theirs in peers.items():
                library = f"ProcessGroupNCCL from {language}"
                print_line(library, theirs[way])
                name = f"gpu-{way}-torch-{language.lower().replace('+', 'p')}.json"
                (output / name).write_text(json.dumps(as_results(own, library, theirs[way])) + "\n")


if __name__ == "__main__":
    main()
