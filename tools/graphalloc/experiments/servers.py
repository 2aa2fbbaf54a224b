"""Dask's servers as we run them: over TLS, and without their web pages, which would answer anyone."""

import multiprocessing
import os
import signal
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import distributed
from tornado.iostream import SSLIOStream

_SPARE_CONTEXT = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _after_clearing_errors(method: Callable[..., Any]) -> Callable[..., Any]:
    """Python leaves one connection's broken pipe in OpenSSL's error queue, where it breaks all the others."""

    def cleared(*arguments: Any) -> Any:
        with suppress(ssl.SSLError):
            _SPARE_CONTEXT.set_ciphers("")  # Refusing this is Python's only way to empty the queue.
        return method(*arguments)

    return cleared


for _name in ("read_from_fd", "write_to_fd"):
    setattr(SSLIOStream, _name, _after_clearing_errors(getattr(SSLIOStream, _name)))


class Scheduler(distributed.Scheduler):
    def start_http_server(self, *_: Any, **__: Any) -> None:
        """Open no port."""


class Worker(distributed.Worker):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        # Under "spawn", a lock such as tqdm's is a named semaphore, which would outlive a killed worker.
        multiprocessing.set_start_method("fork", force=True)
        super().__init__(*arguments, **options)

    def start_http_server(self, *_: Any, **__: Any) -> None:
        """Open no port."""


class Nanny(distributed.Nanny):
    async def kill(self, *arguments: Any, **options: Any) -> None:
        """End the worker at once. Dask would wait for its running stage, which resumes from a checkpoint."""
        if self.pid:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
        await super().kill(*arguments, **options)
