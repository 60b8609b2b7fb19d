"""Ends the process's groups: at an uncaught exception, and at the exit."""

import functools
import multiprocessing.util
import os
import sys
import threading
import traceback
from datetime import timedelta
from types import TracebackType

import torch.distributed as dist

from tutti.torch._build import native

DRAIN = timedelta(seconds=30)
STOPPED_BY_ANOTHER_RANK = 69


def _abort(error: BaseException) -> None:
    summary = "".join(traceback.format_exception_only(error)).strip()
    native().abort(summary.encode(errors="replace"))


def _shut_down() -> None:
    # In a child of multiprocessing no excepthook runs. Torch's spawn turns an error into an exit.
    error = sys.exc_info()[1]
    if isinstance(error, SystemExit):
        error = error.__context__ if error.code else None
    if error:
        _abort(error)
    daemons = [each.native_id for each in threading.enumerate() if each.daemon and each.native_id]
    try:
        native().shut_down(DRAIN, [each for each in daemons if each != os.getpid()])
    except dist.DistBackendError as error:
        print(f"tutti: a work has failed, and nothing waited for it: {error}", file=sys.stderr)
        native().replace_exit_code(0, 1)


@functools.cache
def _install_in(_pid: int) -> None:
    previous = sys.excepthook

    def tell_peers(
        kind: type[BaseException], error: BaseException, frames: TracebackType | None
    ) -> None:
        if not hasattr(sys, "ps1"):  # A prompt goes on after an exception.
            if native().is_recoverable():
                native().replace_exit_code(1, STOPPED_BY_ANOTHER_RANK)
            _abort(error)
        previous(kind, error, frames)

    sys.excepthook = tell_peers
    # Unlike atexit, this also runs in a child that multiprocessing has forked.
    multiprocessing.util.Finalize(None, _shut_down, exitpriority=0)


def install() -> None:
    _install_in(os.getpid())
