"""Ray Train's own reports are a slow barrier, so events take this way to the driver."""

from typing import Any


class EventQueue:
    """A Ray actor."""

    def __init__(self) -> None:
        self._messages: list[Any] = []
        self._stop = False
        self._attempts = 0

    def begin(self) -> int:
        """How often the workers have been started, this time included."""
        self._attempts += 1
        return self._attempts

    def post(self, message: Any) -> bool:
        """Returns whether the user has asked to stop."""
        self._messages.append(message)
        return self._stop

    def collect(self, stop: bool) -> list[Any]:
        self._stop = stop
        messages, self._messages = self._messages, []
        return messages
