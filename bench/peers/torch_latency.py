"""Times torch.distributed's all_reduce from Python, on tutti and on Gloo or NCCL, in turns.

usage: tutti run -n 2 -- python torch_latency.py [cpu|cuda]
"""

import os
import statistics
import sys
import time

import torch
import torch.distributed as dist

import tutti.torch  # noqa: F401

TRIALS = 21
BLOCK_SECONDS = 0.02


def time_block(tensor: torch.Tensor, group: dist.ProcessGroup, is_async: bool, calls: int) -> float:
    """The seconds for a call, on the slowest rank."""
    dist.barrier()
    began = time.perf_counter()
    for _ in range(calls):
        if work := dist.all_reduce(tensor, group=group, async_op=is_async):
            work.wait()
    if tensor.is_cuda:
        torch.cuda.synchronize()
    each = torch.tensor([(time.perf_counter() - began) / calls])
    dist.all_reduce(each, dist.ReduceOp.MAX)
    return float(each)


def compare(tensor: torch.Tensor, groups: list[dist.ProcessGroup], is_async: bool) -> list[float]:
    for group in groups:
        time_block(tensor, group, is_async, 5)
    counts = [2 + int(BLOCK_SECONDS / time_block(tensor, g, is_async, 5)) for g in groups]
    trials = [
        [time_block(tensor, g, is_async, n) for g, n in zip(groups, counts, strict=True)]
        for _ in range(TRIALS)
    ]
    return [statistics.median(times) * 1e6 for times in zip(*trials, strict=True)]


def main() -> None:
    device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
    peer = "gloo" if device == "cpu" else "nccl"
    torch.set_num_threads(1)
    # ProcessGroupNCCL is quickest without its flight recorder and its monitor.
    os.environ.update(TORCH_FR_BUFFER_SIZE="0", TORCH_NCCL_ENABLE_MONITORING="0")
    dist.init_process_group("tutti")
    groups = [dist.new_group(backend=name) for name in ("tutti", peer)]
    for size in (8, 1 << 10, 1 << 16, 1 << 20, 1 << 24):
        for is_async in (False, True):
            own, other = compare(torch.zeros(size // 4, device=device), groups, is_async)
            if dist.get_rank() == 0:
                form = "async_op and wait" if is_async else "blocking"
                times = f"tutti {own:9.1f} us  {peer} {other:9.1f} us  {other / own:6.2f}x"
                print(f"{size:>9} B  {form:17}  {times}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
