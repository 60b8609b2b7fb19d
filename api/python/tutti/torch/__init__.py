"""Importing this makes "tutti" a backend of torch.distributed, for CPU and CUDA tensors."""

import torch.distributed as dist

from tutti.torch._backend import register
from tutti.torch._build import native
from tutti.torch._recovery import recover, replacements_waiting

__all__ = ["error", "flush", "is_recoverable", "recover", "register", "replacements_waiting"]


def flush() -> None:
    """Waits for all of this process's works, also on the GPU, and raises if any has failed."""
    native().flush()


def error() -> dist.DistBackendError | None:
    """The failure of one of this process's groups, with its `code` and `culprits`, or None."""
    failure: dist.DistBackendError | None = native().error()
    return failure


def is_recoverable() -> bool:
    """Whether a group has failed because of another rank or the network, so `recover` can help."""
    return bool(native().is_recoverable())


register()
