"""Installing the package, compiling its adapter, and using that from C++."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tutti.torch import _build

ROOT = Path(__file__).parents[2]
slow = pytest.mark.skipif("TUTTI_TEST_SLOW" not in os.environ, reason="it is slow")


def output_of(*command, **variables):
    return subprocess.check_output([*map(str, command)], env=os.environ | variables, text=True)


def test_another_torch_gets_another_adapter(monkeypatch):
    before = _build._cached_path()
    monkeypatch.setattr(torch.version, "git_version", "another build")
    assert _build._cached_path() != before


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false"])
def test_a_failed_compilation_gives_the_remedy(monkeypatch, tmp_path, compiler):
    monkeypatch.setenv("CXX", compiler)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(ImportError, match="It needs GCC 12"):
        _build.native.__wrapped__()
    assert not list(tmp_path.glob("*/*.so"))


@slow
def test_a_libtorch_program(tmp_path):
    source, program = ROOT / "samples/torch/libtorch.cpp", tmp_path / "program"
    output_of(*_build.compiler_command(str(source), f"-o{program}"))
    assert output_of("tutti", "run", "-n", 3, "--", program).count("has 6") == 3


@slow
def test_pip_install_is_the_whole_set_up(tmp_path):
    site = tmp_path / "a folder, with spaces"
    install = sys.executable, "-m", "pip", "install", "--target", site, ROOT
    output_of(*install, CMAKE_PREFIX_PATH=str(ROOT / ".deps"))
    program = (
        sys.executable,
        Path(__file__).with_name("scenarios.py"),
        "exit_with_live_works",
        "cpu",
    )
    variables = {"PYTHONPATH": str(site), "XDG_CACHE_HOME": str(tmp_path)}
    output = output_of(
        "sh",
        "-c",
        '"$@" 2>&1',
        "-",
        site / "bin/tutti",
        "run",
        "-n",
        2,
        "--",
        *program,
        **variables,
    )
    assert output.count("compiling for torch") == 1
