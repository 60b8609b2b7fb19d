"""Compiles the adapter against the installed torch, which has no stable binary interface."""

import fcntl
import functools
import hashlib
import importlib.util
import os
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path
from types import ModuleType

import torch

PACKAGE = Path(__file__).parents[1]
TORCH = Path(torch.__file__).parent


def compiler_command(*arguments: str) -> list[str]:
    """It finds the headers and libraries of tutti, torch and Python."""
    # Conda's torch keeps its dependencies, such as pybind11, in the environment.
    prefix = Path(sys.base_prefix)
    conda = f"-isystem{prefix}/include", f"-L{prefix}/lib", "-Xlinker", f"-rpath={prefix}/lib"
    # Libtorch looks for its dependencies beside itself, and conda's torch has only a link to it.
    libtorch = (TORCH / "lib/libtorch_cpu.so").resolve().parent
    return [
        *shlex.split(os.environ.get("CXX") or "c++"),
        *("-std=c++20", "-O2"),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *(PACKAGE / "include/definitions").read_text().split(),
        f"-I{PACKAGE / 'include'}",
        f"-isystem{TORCH / 'include'}",
        f"-isystem{sysconfig.get_path('include')}",
        *arguments,
        *(f"-L{PACKAGE / 'lib'}", "-Xlinker", f"-rpath={PACKAGE / 'lib'}", "-ltutti"),
        *(f"-L{TORCH / 'lib'}", "-Xlinker", f"-rpath={libtorch}", "-lc10", "-ltorch_cpu"),
        *(conda if (prefix / "conda-meta").exists() else ()),
    ]


def _cached_path() -> Path:
    """It changes with torch's build, with Python, and with tutti's headers and sources."""
    identity = torch.__version__, torch.version.git_version, sys.version, PACKAGE
    digest = hashlib.sha256(repr(identity).encode())
    for source in sorted([*PACKAGE.glob("include/tutti/**/*pp"), *PACKAGE.glob("torch/*pp")]):
        digest.update(source.read_bytes())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "tutti" / f"torch-{torch.__version__}-{digest.hexdigest()[:16]}.so"


def _compile(target: Path) -> None:
    """One rank compiles, and the others wait for it."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.with_suffix(".lock").open("w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        if target.exists():
            return
        print(f"tutti: compiling for torch {torch.__version__}, only this once", file=sys.stderr)
        partial = target.with_suffix(".partial")
        module = "-shared", "-fPIC", "-fvisibility=hidden", str(PACKAGE / "torch/_native.cpp")
        subprocess.run(compiler_command(*module, "-ltorch_python", f"-o{partial}"), check=True)
        partial.replace(target)


@functools.cache
def native() -> ModuleType:
    if torch.__version__ < "2.11.0a0":
        raise ImportError(f"tutti needs torch 2.11 or newer, not {torch.__version__}; upgrade it")
    path = _cached_path()
    try:
        if not path.exists():
            _compile(path)
    except (OSError, subprocess.CalledProcessError) as error:
        cause = error if isinstance(error, OSError) else "see the compiler's messages"
        raise ImportError(
            f"tutti cannot compile its adapter for torch {torch.__version__}: {cause}. It needs "
            "GCC 12 or newer (as c++, or in CXX), Python's headers, and a folder to write to in "
            "XDG_CACHE_HOME. For a torch newer than 2.16, upgrade tutti"
        ) from None
    spec = importlib.util.spec_from_file_location("tutti.torch._native", path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.skip_frames_in([f"{TORCH}/", f"{PACKAGE}/", f"{sysconfig.get_path('stdlib')}/context"])
    return module
