"""torch_driver.cpp from Python, with the same arguments and output."""

import statistics
import sys
import time
from collections.abc import Callable

import torch
import torch.distributed as dist


def median(enqueue: Callable[[], None], awaits_each: bool, iterations: int, passes: int) -> float:
    event = torch.cuda.Event()
    stream = torch.cuda.current_stream()
    times = []
    for _ in range(passes):
        began = time.perf_counter()
        for i in range(1, iterations + 1):
            enqueue()
            if awaits_each or i == iterations:
                event.record(stream)
                while not event.query():
                    pass
        times.append((time.perf_counter() - began) / iterations * 1e6)
    return statistics.median(times)


def measure(size: int, iterations: int, passes: int) -> None:
    source = torch.rand(size // 4, device="cuda")
    target = torch.zeros_like(source)
    pair = [dist.P2POp(dist.isend, source, 0), dist.P2POp(dist.irecv, target, 0)]

    def exchange() -> None:
        for work in dist.batch_isend_irecv(pair):
            work.wait()

    awaited = median(exchange, True, iterations, passes)
    pipelined = median(exchange, False, iterations, passes)
    if not target.equal(source):
        sys.exit("torch_driver.py: some results were wrong")
    print(f"result {size} {awaited:.3f} {pipelined:.3f}")


def main() -> None:
    iterations, passes, *sizes = map(int, sys.argv[1:])
    device = torch.device("cuda", 0)
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1, device_id=device)
    with torch.cuda.stream(torch.cuda.Stream()):
        for size in sizes:
            measure(size, iterations, passes)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
