"""Makes the backend for each of torch's process groups."""

from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.rendezvous import _rendezvous_handlers

from tutti.torch import _exit
from tutti.torch._build import native
from tutti.torch._rendezvous import beside_tutti_run, meeting


def world_backend() -> Any:  # noqa: ANN401
    """The default group's backend, if it is tutti's."""
    world = dist.group.WORLD
    for device in world._device_types if world else ():
        backend = world._get_backend(torch.device(device))
        backend = getattr(backend, "wrapped_pg", backend)
        if isinstance(backend, native().Backend):
            return backend
    return None


def _make(asked: Any, _options: object) -> Any:  # noqa: ANN401
    _exit.install()
    place = asked.store, asked.group_rank, asked.group_size, asked.timeout
    if getattr(asked, "enable_reconfigure", False):
        return native().make_reconfigurable(*place)
    ranks = list(asked.global_ranks_in_group)
    if not dist.is_initialized():
        if meeting.has_made(asked.store):
            return meeting.job.make_backend(asked.timeout)
        return native().join_store(*place, "world", [])
    name = f"group {asked.group_id}"
    if world := world_backend():
        return world.subgroup(ranks, asked.timeout, name)
    return native().join_store(*place, name, ranks)


def register() -> None:
    """Makes "tutti" a backend's name. Nothing is compiled or loaded until a group is made."""
    if "TUTTI" in dist.Backend._plugins:
        return
    dist.Backend.register_backend("tutti", _make, extended_api=True, devices=["cpu", "cuda"])
    _rendezvous_handlers["env"] = beside_tutti_run(_rendezvous_handlers["env"])
