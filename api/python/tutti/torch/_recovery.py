"""Regroups the ranks that are left, in the same processes."""

from datetime import timedelta
from typing import Any

import torch.distributed as dist

from tutti.torch._backend import world_backend
from tutti.torch._build import native
from tutti.torch._rendezvous import meeting


def _current() -> tuple[Any, Any]:
    """The default group's backend, and the tutti job that it belongs to."""
    backend = world_backend()
    if backend is None:
        raise ValueError('the default group does not use tutti; call init_process_group("tutti")')
    store = dist.distributed_c10d._get_default_store()
    return backend, meeting.job if meeting.has_made(store) else backend.job


def recover(window: timedelta = timedelta(seconds=30), min_ranks: int | None = None) -> None:
    """Replaces the default group with one of the ranks that call this within `window`, in their
    old order, followed by any waiting replacements. All other groups are destroyed.

    `min_ranks` is the fewest ranks that may go on. The default is a majority of those that are not
    known to be dead.
    """
    backend, job = _current()
    names, timeout = dist.get_backend(), backend.timeout
    device = dist.distributed_c10d._get_default_group().bound_device_id
    if any(pair.rpartition(":")[2] != "tutti" for pair in names.split(",")):
        raise ValueError(f'only tutti\'s groups recover, and this one is "{names}"; use "tutti"')
    while True:
        meeting.job = job = job.recover(window, min_ranks, timeout)
        native().abort_groups("the program has recovered its process group")
        if dist.is_initialized():
            dist.destroy_process_group()
        try:
            store = meeting.make_store(timeout)
            dist.init_process_group(
                names, None, timeout, job.size, job.rank, store, device_id=device
            )
        except dist.DistError:
            if not job.is_recoverable():  # Otherwise another rank has been lost meanwhile.
                raise
        else:
            return


def replacements_waiting() -> int:
    """How many replacements `recover` would admit. Ranks learn of one at different times, so
    all-reduce this before you act on it."""
    return int(_current()[1].replacements_waiting())
