"""How programs end, under the launchers."""

import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from ranks import PATIENCE, run_ranks

import tutti.torch

SCENARIOS = Path(__file__).with_name("scenarios.py")
SAMPLE = Path(__file__).parents[2] / "samples/torch/finetune.py"


def launch(*command):
    done = subprocess.run(
        [*map(str, command)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=PATIENCE.total_seconds(),
    )
    print(done.stdout)
    return done


def scenario(name, device, ranks=2, flags=()):
    return launch(
        "tutti", "run", "-n", ranks, *flags, "--", sys.executable, SCENARIOS, name, device
    )


def test_destroy_finishes_pending_work_and_a_new_group_can_follow(device):
    name = "destroy_finishes_pending_work"
    torchrun = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"
    for done in (
        scenario(name, device),
        launch(sys.executable, *torchrun, "--nproc-per-node=2", SCENARIOS, name, "cpu"),
    ):
        assert done.returncode == 0
        assert done.stdout.count("gathered [1.0, 2.0]") == done.stdout.count("then summed 4") == 2


def test_an_exception_ends_all_ranks_with_its_message(device):
    done = scenario("exception", device, 3, ["--keep-going"])
    print("all have ended after", time.time() - float(re.search("at (.*)", done.stdout)[1]), "s")
    for rank in (0, 2):
        assert re.search(rf"\[{rank}\].*DistBackendError.*rank 1.*the loss is NaN", done.stdout)
    assert "rank 1 exited with code 1" in done.stdout.splitlines()[-1]


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="multiprocessing hides the exception")
def test_so_does_one_in_a_child_of_multiprocessing():
    def body(rank):
        if rank == 1:
            dist.recv(torch.zeros(1), 0)
            raise ValueError("the loss is NaN")
        with pytest.raises(dist.DistBackendError, match="the loss is NaN"):
            dist.send(torch.zeros(1), 1)
            dist.barrier()

    run_ranks(2, body, exit_codes=[0, 1])


def test_an_exit_with_live_works_is_clean(device):
    done = scenario("exit_with_live_works", device)
    assert done.returncode == 0
    assert not re.search(r"^\[\d\]", done.stdout, re.MULTILINE)


def test_a_failure_that_nobody_has_seen_fails_the_process():
    done = scenario("unseen_failure", "cpu")
    assert done.returncode == 1
    assert re.search(r"\[0\].*nothing waited for it.*all_reduce #2 \(5 float32", done.stdout)


def test_garbage_collection_makes_no_cuda_context(device):
    done = scenario("collect_on_another_thread", device)
    assert done.returncode == 0
    assert done.stdout.count(f"context None CUDA {device == 'cuda'}") == 2


def test_rank_and_size_are_constants_to_the_compiler(device):
    done = scenario("compiled_rank_and_size", device)
    assert done.stdout.count("compiled [1.5, 1.5, 1.5]") == 2


@pytest.mark.parametrize(("name", "code"), [("mismatch", "mismatch"), ("kill", "peer_died")])
def test_every_survivor_names_the_culprit(device, name, code):
    done = scenario(name, device, 3, ["--keep-going"])
    for rank in (0, 1):
        assert re.search(rf"rank {rank} sees {code} \[(\d, )?2(, \d)?\].*rank 2", done.stdout)


def test_ctrl_c_interrupts_a_wait_and_reaches_the_peer():
    done = scenario("interrupt", "cpu", flags=["--keep-going"])
    assert re.search(r"\[1\].*DistBackendError.*rank 0.*KeyboardInterrupt", done.stdout)


def test_status_shows_the_python_line():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    line = next(i for i, text in enumerate(SCENARIOS.open(), 1) if "`tutti status`" in text)
    command = f"tutti run -n 2 --port {port} --".split() + [sys.executable, SCENARIOS]
    with subprocess.Popen([*command, "stuck", "cpu"], stdout=subprocess.PIPE, text=True) as job:
        try:
            assert "stuck" in job.stdout.readline()
            watch = ["tutti", "status", f"127.0.0.1:{port}", "--interval", "0.1"]
            with subprocess.Popen(["timeout", "60", *watch], stdout=subprocess.PIPE) as status:
                is_shown = any(f"scenarios.py:{line}".encode() in row for row in status.stdout)
                status.terminate()
            assert is_shown
        finally:
            job.terminate()


def test_survivors_recover_without_the_rank_that_had_the_store(device, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "3")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "3")

    def body(rank):
        dist.all_reduce(out := torch.tensor([rank], device=device))
        out.item()
        if rank == 0:
            dist.recv(torch.zeros(1), 1)
            dist.recv(torch.zeros(1), 2)
            os._exit(3)
        with pytest.raises(dist.DistBackendError):
            tutti.torch.flush()
            dist.send(torch.zeros(1), 0)
            dist.all_reduce(out)
            tutti.torch.flush()
        assert tutti.torch.error().culprits == [0] and tutti.torch.is_recoverable()
        tutti.torch.recover()
        assert tutti.torch.error() is None
        dist.all_reduce(out := torch.tensor([rank], device=device), group=dist.new_group())
        dist.barrier(dist.new_group(backend="gloo"))
        return dist.get_rank(), dist.get_world_size(), out.item()

    assert run_ranks(3, body, exit_codes=[3, 0, 0]) == [None, (0, 2, 3), (1, 2, 3)]


@pytest.mark.skipif(not hasattr(dist, "_reconfigure"), reason="this torch has no reconfigure")
def test_reconfigure():
    def body(rank):
        store = dist.distributed_c10d._get_default_store()
        store.set(f"handle {rank}", dist._get_reconfigure_handle())
        sums = []
        for uuid, members in enumerate([(0, 1, 2), (2, 0)]):
            if rank in members:
                handles = [store.get(f"handle {who}").decode() for who in members]
                dist._reconfigure(uuid, handles).wait()
                dist.all_reduce(out := torch.tensor([rank]))
                sums.append((dist.get_rank(), out.item()))
                store.set(f"summed {uuid} {rank}", "")
                store.wait([f"summed {uuid} {who}" for who in members])
        return sums

    found = run_ranks(3, body, enable_reconfigure=True)
    assert found == [[(0, 3), (1, 2)], [(1, 3)], [(2, 3), (0, 2)]]


def test_the_sample_loses_a_rank_and_takes_a_replacement(device, tmp_path):
    transformers = pytest.importorskip("transformers")
    tiny = transformers.GPT2Config(vocab_size=384, n_embd=16, n_layer=1, n_head=2, eos_token_id=1)
    transformers.GPT2LMHeadModel(tiny).save_pretrained(tmp_path)
    transformers.ByT5Tokenizer().save_pretrained(tmp_path)
    flags = f"--model={tmp_path}", f"--device={device}", "--kill-rank=0", "--linger=200"
    done = launch("tutti", "run", "-n", 2, "--respawn", 1, "--", sys.executable, SAMPLE, *flags)
    assert done.returncode == 0
    assert re.search("(?s)recovering from.*rank 0.*all 2 ranks have the same weights", done.stdout)
