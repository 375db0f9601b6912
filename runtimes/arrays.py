"""The arrays inside structs. Some nest to thousands of structs, so items are made when reached."""

from collections.abc import Callable, Iterable
from dataclasses import field
from typing import Any, ClassVar, TypeVar

T = TypeVar("T")


class Array(list[T]):
    """A list that grows with zeroed items when it is indexed, up to its length in C."""

    def __init__(self, zero: Callable[[], T], length: int, items: Iterable[T] = ()) -> None:
        super().__init__(items)
        self.zero = zero
        self.length = length

    def __getitem__(self, index: Any) -> Any:
        self._reach(index)
        return super().__getitem__(index)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._reach(index)
        super().__setitem__(index, value)

    def _reach(self, index: int | slice) -> None:
        count = (index.stop or 0) if isinstance(index, slice) else index + 1
        while len(self) < min(count, self.length):
            self.append(self.zero())


def array(zero: Callable[[], T], length: int) -> list[T]:
    """Declare a field of a `WithArrays`."""
    return field(default_factory=list, metadata={"array": (zero, length)})


class WithArrays:
    """A dataclass that copies any list given for one of its arrays into an `Array`."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self.__dataclass_fields__:
            raise AttributeError(f"{type(self).__name__} has no field {name!r}.")
        if shape := self.__dataclass_fields__[name].metadata.get("array"):
            value = Array(shape[0], shape[1], value)
        super().__setattr__(name, value)


def c_length(items: list[T]) -> int:
    assert isinstance(items, Array)
    return items.length
