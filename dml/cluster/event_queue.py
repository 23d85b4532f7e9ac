"""Carries the workers' messages to the driver. Ray Train's own reports are a slow barrier."""

from typing import Any


class EventQueue:
    """A Ray actor that holds the workers' messages, and tells the workers when to stop."""

    def __init__(self) -> None:
        self._messages: list[Any] = []
        self._should_stop = False
        self._attempts = 0

    def begin_attempt(self) -> int:
        """Returns how often the workers have been started, this time included."""
        self._attempts += 1
        return self._attempts

    def post(self, message: Any) -> bool:
        """Adds a worker's message, and returns whether the user has asked to stop."""
        self._messages.append(message)
        return self._should_stop

    def collect(self, should_stop: bool) -> list[Any]:
        """Removes and returns all messages, and notes whether the user has asked to stop."""
        self._should_stop = should_stop
        messages, self._messages = self._messages, []
        return messages
