"""Gives torch a store after a recovery, and under `tutti run`, which holds MASTER_PORT."""

import os
import socket
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch.distributed.constants import default_pg_timeout

from tutti.torch import _exit
from tutti.torch._build import native

Handler = Callable[..., Iterator[tuple[dist.Store, int, int]]]

# Rank 0 listens before it gives its address, so a connection that takes longer will never come.
CONNECT_TIMEOUT = timedelta(seconds=10)


@dataclass
class Meeting:
    """A tutti job that outlives torch's process groups, and the store that it last gave torch."""

    job: Any = None
    store: dist.Store | None = None

    def has_made(self, store: dist.Store) -> bool:
        innermost = (
            store._underlying_non_prefix_store if hasattr(store, "underlying_store") else store
        )
        return self.store is not None and innermost is self.store

    def make_store(self, timeout: timedelta) -> dist.Store:
        """A collective. The store runs in rank 0."""
        if self.job.rank == 0:
            host, listener = self._listen()
            port = listener.getsockname()[1]
            self.store = dist.TCPStore(
                host, port, is_master=True, timeout=timeout, master_listen_fd=listener.detach()
            )
            self.job.broadcast(f"{host}:{port}", timeout)
        else:
            host, _, port = self.job.broadcast("", timeout).rpartition(":")
            self.store = dist.TCPStore(host, int(port), timeout=CONNECT_TIMEOUT)
            self.store.set_timeout(timeout)
        return self.store

    def _listen(self) -> tuple[str, socket.socket]:
        local_size = int(os.environ.get("LOCAL_WORLD_SIZE", 0))
        if local_size == int(os.environ.get("WORLD_SIZE", -1)):
            return "127.0.0.1", socket.create_server(("127.0.0.1", 0))
        is_master = self.job.world_rank(0) < local_size and "MASTER_ADDR" in os.environ
        host = os.environ["MASTER_ADDR"] if is_master else socket.gethostname()
        if socket.has_dualstack_ipv6():
            return host, socket.create_server(("", 0), family=socket.AF_INET6, dualstack_ipv6=True)
        return host, socket.create_server(("", 0))


meeting = Meeting()


def beside_tutti_run(torchs_own: Handler) -> Handler:
    """Extends torch's handler for env://. A replacement gets the rank that a recovery gives it."""

    def handler(
        url: str, timeout: timedelta = default_pg_timeout, **options: object
    ) -> Iterator[tuple[dist.Store, int, int]]:
        if os.environ.get("TUTTI_STORE_PORT", "") != os.environ.get("MASTER_PORT"):
            yield from torchs_own(url, timeout=timeout, **options)
            return
        if meeting.job is None:
            _exit.install()
            meeting.job = native().join_launcher(timeout)
        yield meeting.make_store(timeout), meeting.job.rank, meeting.job.size

    return handler
