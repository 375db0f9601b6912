"""The stand-in for C's out-pointers."""

from typing import Generic, TypeVar, cast

T = TypeVar("T")


class Ref(Generic[T]):
    """Pass one where C takes `T *out`. Its `value` is None until the call fills it."""

    __slots__ = ("value",)

    def __init__(self, value: T | None = None) -> None:
        # Typed as filled, since code reads it only after a call has succeeded.
        self.value = cast(T, value)

    def clear(self) -> None:
        self.value = cast(T, None)

    def __repr__(self) -> str:
        return f"Ref({self.value!r})"
