"""State that a machine, a process or a thread keeps on behalf of the code that runs on it."""

from collections.abc import Callable
from typing import Any, Self, TypeVar

T = TypeVar("T")


class Stateful:
    def __init__(self) -> None:
        self._states: dict[object, Any] = {}

    def state(self, create: Callable[[Self], T]) -> T:
        """The singleton that `create` makes on first use, such as a machine's daemon."""
        state: T | None = self._states.get(create)  # one look-up, as every API call comes here
        if state is None:
            state = self._states[create] = create(self)
        return state
