"""Whole programs, for how they end. usage: scenarios.py NAME DEVICE"""

import contextlib
import ctypes
import gc
import os
import signal
import sys
import threading
import time

import torch
import torch.distributed as dist

import tutti.torch

device = sys.argv[2]
dist.init_process_group("tutti")
rank = dist.get_rank()
value = torch.ones(4, device=device)
dist.all_reduce(value)


def say(*words):
    os.write(1, " ".join(map(str, (*words, "\n"))).encode())


def sum_until_failure(tensor):
    try:
        dist.all_reduce(tensor)
        tutti.torch.flush()
    except dist.DistBackendError as error:
        say(f"rank {rank} sees", error.code, error.culprits, error)


def destroy_finishes_pending_work():
    if rank == 1:
        time.sleep(0.5)
    outs = [torch.zeros(1 << 18, device=device) for _ in range(dist.get_world_size())]
    dist.all_gather(outs, torch.full((1 << 18,), rank + 1.0, device=device), async_op=True)
    dist.destroy_process_group()
    if device == "cuda":
        torch.cuda.synchronize()
    say("gathered", [out.mean().item() for out in outs])
    dist.init_process_group("tutti")
    dist.all_reduce(value)
    say("then summed", value[0].item())


def exception():
    if rank == 1:
        say("raised at", time.time())
        raise ValueError("the loss is NaN")
    while True:
        dist.all_reduce(value)
        value.sum().item()


def exit_with_live_works():
    if rank == 0:
        dist.irecv(torch.zeros(1), 1, tag=9)
        threading.Thread(target=dist.recv, args=(torch.zeros(1), 1), daemon=True).start()
    time.sleep(0.2 + rank * 0.3)
    sys.modules[__name__].works = [dist.all_reduce(value, async_op=True) for _ in range(20)]
    if rank == 1:  # It leaves last, or the receives from it would fail.
        with contextlib.suppress(dist.DistBackendError):
            dist.recv(torch.zeros(1), 0)


def unseen_failure():
    gate = dist.new_group()
    if rank == 0:
        dist.all_reduce(torch.ones(4), async_op=True)
    dist.barrier(gate)
    if rank == 1:
        sum_until_failure(torch.ones(5))


def collect_on_another_thread():
    def collect():
        gc.collect()
        context = ctypes.c_void_p()
        if device == "cuda":
            assert ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(context)) == 0
        say("context", context.value, "CUDA", torch.cuda.is_initialized())

    gc.disable()
    cycle = [dist.all_reduce(value, async_op=True), dist.all_reduce(value, async_op=True)]
    cycle[0].wait()
    cycle.append(cycle)
    del cycle
    thread = threading.Thread(target=collect)
    thread.start()
    thread.join()
    tutti.torch.flush()


def compiled_rank_and_size():
    @torch.compile(backend="aot_eager", fullgraph=True)
    def step(tensor):
        tensor = tensor * (dist.get_rank() + 1)
        dist.all_reduce(tensor)
        return tensor / dist.get_world_size()

    torch._dynamo.config.error_on_recompile = True
    say("compiled", [step(torch.ones(1, device=device)).item() for _ in range(3)])


def wait_for_others_on(last):
    """A failure would also reach the calls that another rank has yet to finish."""
    tutti.torch.flush()
    if rank != last:
        return dist.send(torch.zeros(1), last)
    for _ in range(dist.get_world_size() - 1):
        dist.recv(torch.zeros(1))


def mismatch():
    tutti.torch.flush()
    dist.barrier(dist.new_group())
    sum_until_failure(torch.ones(5 if rank == 2 else 4, device=device))


def kill():
    wait_for_others_on(2)
    if rank == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    sum_until_failure(value)


def interrupt():
    if rank == 0:
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    dist.recv(torch.zeros(1), 1 - rank)


def stuck():
    say("stuck")
    dist.recv(torch.zeros(1), 1 - rank)  # The line that `tutti status` shows.


globals()[sys.argv[1]]()
