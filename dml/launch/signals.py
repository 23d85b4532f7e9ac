"""Turns Ctrl-C and SIGTERM into a request to save and stop."""

import signal
import threading
import time
from types import FrameType
from typing import Any, Self

from dml.errors import Interrupted

ECHO_SECONDS = 1  # wrappers such as `timeout` deliver one signal twice


class Signals:
    """A context manager that handles SIGINT and SIGTERM, if it is entered in the main thread.

    Until `defer` is called there is nothing to save, and a signal raises `Interrupted` at once.
    After that the first signal is only noted, and a second one raises.

    Attributes:
        received: The number of the first signal, once there has been one.
    """

    def __init__(self) -> None:
        self.received: int | None = None
        self._deferring = False
        self._received_at = 0.0
        self._previous_handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous_handlers[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)

    def defer(self) -> None:
        """Makes the first signal a request, for the trainer to answer by saving and stopping."""
        self._deferring = True

    def should_stop(self) -> bool:
        """Returns whether a signal has asked the run to stop."""
        return self.received is not None

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self.received is None:
            self.received, self._received_at = number, time.monotonic()
            if self._deferring:
                return
        elif time.monotonic() - self._received_at < ECHO_SECONDS:
            return
        raise Interrupted("Stopped without a new checkpoint.", number)
