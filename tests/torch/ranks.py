"""Runs a function on forked ranks."""

import multiprocessing
import os
import tempfile
import time
from datetime import timedelta

import torch.distributed as dist

PATIENCE = timedelta(seconds=240)


def run_ranks(size, body, backend="tutti", exit_codes=None, **options):
    """Returns what `body(rank)` has returned on each rank."""
    context = multiprocessing.get_context("fork")

    def main(rank, folder, sender):
        if "NCCL_MULTI_RANK_GPU_ENABLE" not in os.environ:
            os.environ["NCCL_HOSTID"] = str(rank)  # Otherwise NCCL refuses to share a GPU.
        store = f"file://{folder}/store"
        dist.init_process_group(backend, store, PATIENCE, size, rank, **options)
        sender.send(body(rank))
        if dist.is_initialized():
            dist.destroy_process_group()

    with tempfile.TemporaryDirectory() as folder:
        pipes = [context.Pipe(duplex=False) for _ in range(size)]
        ranks = [context.Process(target=main, args=(i, folder, pipes[i][1])) for i in range(size)]
        for process in ranks:
            process.start()
        deadline = time.monotonic() + PATIENCE.total_seconds()
        for process in ranks:
            process.join(max(0, deadline - time.monotonic()))
        ended = [process.exitcode for process in ranks]
        for process in ranks:
            process.kill()
    assert ended == (exit_codes or [0] * size)
    return [receiver.recv() if receiver.poll() else None for receiver, _ in pipes]
