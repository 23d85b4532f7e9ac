"""Turn Ctrl-C and SIGTERM into a request to save and stop."""

import signal
import threading
import time
from types import FrameType
from typing import Any, Self

from dml.errors import Interrupted

ECHO_SECONDS = 1  # wrappers such as `timeout` deliver one signal twice


class Signals:
    """Until `defer` is called there is nothing to save, and a signal stops the run at once."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._deferring = False
        self._received_at = 0.0
        self._before: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._before[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def defer(self) -> None:
        self._deferring = True

    def should_stop(self) -> bool:
        return self.received is not None

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self.received is None:
            self.received, self._received_at = number, time.monotonic()
            if self._deferring:
                return
        elif time.monotonic() - self._received_at < ECHO_SECONDS:
            return
        raise Interrupted("Stopped without a new checkpoint.", number)
