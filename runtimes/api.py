"""What makes a Python function behave as a function of a C API.

Each call checks its argument types, costs host time and is counted. A `Refusal` inside becomes
the C return code, and its reason is logged. `Api.signatures` describes every function.
Declaring one also puts it in the `__all__` of its module, from which its package imports it.
"""

import inspect
import operator
from collections.abc import Callable
from enum import IntEnum
from types import NoneType, UnionType
from typing import Annotated, Any, Concatenate, ParamSpec, TypeVar, Union, get_args, get_origin

from cyclebed.sim.storage import Storage, as_bytes
from cyclebed.sim.threads import HostProcess, current_thread

P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S")
T = TypeVar("T")

Buffer = Annotated[object, "void *"]
"""Anything with the buffer protocol: bytes, a bytearray, a NumPy array."""

_STATUS = object()


class Refusal(Exception):
    """A call fails with `status`, for a reason in words."""

    def __init__(self, status: IntEnum, reason: str) -> None:
        super().__init__(reason)
        self.status = status
        self.reason = reason


class ArgumentChecks:
    """The checks that all runtimes make of arguments. They refuse with one runtime's `status`."""

    def __init__(self, status: IntEnum) -> None:
        self._status = status

    def invalid(self, reason: str) -> Refusal:
        return Refusal(self._status, reason)

    def given(self, pointer: T | None, name: str) -> T:
        """The argument given for the parameter `name`, unless it is NULL."""
        if pointer is None:
            raise self.invalid(f"{name} is None.")
        return pointer

    def host_bytes(
        self, buffer: object, name: str, size: int, *, writable: bool = False
    ) -> memoryview:
        """The first `size` bytes of a caller's buffer."""
        view = as_bytes(self.given(buffer, name))
        if writable and view.readonly and size:
            raise TypeError(
                f"{name} is written to, so it must be writable and contiguous, as a bytearray is. "
                f"This {type(buffer).__name__} is not."
            )
        if not 0 <= size <= len(view):
            raise self.invalid(f"size is {size}, but {name} has {len(view)} bytes.")
        return view[:size]

    def host_storage(
        self, buffer: object, name: str, size: int, *, writable: bool = False
    ) -> Storage:
        """The same, where the buffer may also be a `Storage` that lies in another process."""
        if not isinstance(buffer, Storage):
            return Storage(size, self.host_bytes(buffer, name, size, writable=writable))
        return buffer


def runtime_call_ps(process: HostProcess) -> int:
    """The host time of one call into the runtime of the process's machine."""
    return int(process.machine.spec.whole("runtime.call"))


class Api:
    """The functions of one runtime. `call_ps` gives what any call costs on a process's machine.

    With `tell`, a refusal is also handed to it with the call's last parameter, if that is `error`.
    The status `try_again` is part of normal use, and so counts as no failure.
    """

    def __init__(
        self,
        call_ps: Callable[[HostProcess], int] = runtime_call_ps,
        tell: Callable[[Refusal, Any], None] | None = None,
        try_again: IntEnum | None = None,
    ) -> None:
        self.signatures: dict[str, inspect.Signature] = {}
        self.overloads: dict[str, list[inspect.Signature]] = {}
        """Every form of the functions that have several. `signatures` has the first."""
        self._tell, self._try_again = tell, try_again
        self._call_ps = call_ps
        self._declared: dict[str, tuple[Any, Any, object]] = {}

    def function(
        self, context: Callable[[HostProcess], S], *, on_failure: object = _STATUS
    ) -> Callable[[Callable[Concatenate[S, P], R]], Callable[P, R]]:
        """Declare a function. Its first parameter, which callers never see, is `context(process)`.

        One that returns no status in C returns `on_failure` when refused.
        """

        def declare(body: Callable[Concatenate[S, P], R]) -> Callable[P, R]:
            return self._declare(body.__name__, body, context, on_failure)

        return declare

    def plain(self, *, on_failure: object) -> Callable[[Callable[P, R]], Callable[P, R]]:
        """Declare a function that has no context, since all it needs is in its arguments."""
        return lambda body: self._declare(body.__name__, body, None, on_failure)

    def alias(self, name: str, function: Callable[P, R], **renamed: str) -> Callable[P, R]:
        """Declare an older name for a function and its parameters. Calls count under that name."""
        return self._declare(name, *self._declared[function.__name__], **renamed)

    def overload(self, name: str, *forms: Callable[..., R]) -> Callable[..., R]:
        """Make declared functions the forms of one. A call goes to the first that it fits."""
        calls = [self._declare(name, *self._declared.pop(form.__name__)) for form in forms]
        signatures = self.overloads[name] = [self.signatures.pop(form.__name__) for form in forms]
        self.signatures[name] = signatures[0]

        def call(*args: Any, **kwargs: Any) -> Any:
            problems = []
            for form, signature in zip(calls, signatures, strict=True):
                try:
                    checked = _checked(name, signature, _types(signature), args, kwargs)
                except TypeError as error:
                    problems.append(f"\n  {error}")
                else:
                    return form(*checked)
            raise TypeError(f"The arguments fit no form of {name}:{''.join(problems)}")

        call.__name__ = call.__qualname__ = name
        call.__doc__, call.__module__ = forms[0].__doc__, forms[0].__module__
        return call

    def _declare(
        self,
        name: str,
        body: Callable[..., Any],
        context: Callable[[HostProcess], object] | None,
        on_failure: object,
        /,
        **renamed: str,
    ) -> Callable[..., Any]:
        whole, call_ps = inspect.signature(body), self._call_ps
        parameters = [
            p.replace(name=renamed.get(p.name, p.name)) for p in whole.parameters.values()
        ]
        signature = whole.replace(parameters=parameters[1:] if context else parameters)
        self.signatures[name], self._declared[name] = signature, (body, context, on_failure)
        if not name.startswith("_"):  # else it is only a form for `overload`
            body.__globals__.setdefault("__all__", []).append(name)
        types, try_again = _types(signature), self._try_again
        tell = self._tell if "error" in list(signature.parameters)[-1:] else None

        # Polling loops make millions of calls, so the usual case is written out flat.
        def call(*args: Any, **kwargs: Any) -> Any:
            if tell and len(args) == len(types) - 1 and not kwargs:
                args = (*args, None)
            if kwargs or len(args) != len(types) or not all(map(isinstance, args, types)):
                args = _checked(name, signature, types, args, kwargs)
            thread = current_thread()
            process = thread.process
            machine, cost_ps = process.machine, process.state(call_ps)
            clock, recorder = machine.clock, machine.recorder
            start_ps = clock.now
            thread.in_call = name
            try:
                thread.sleep_until(machine.cpu.cores.reserve(cost_ps))
                result = body(context(process), *args) if context else body(*args)
            except Refusal as refusal:
                if refusal.status is not try_again:
                    recorder.call_failed(name, refusal.status.name, refusal.reason, thread.name)
                if tell:
                    tell(refusal, args[-1])
                result = refusal.status if on_failure is _STATUS else on_failure
            finally:
                thread.in_call = ""
            elapsed_ps = clock.now - start_ps
            totals = recorder.calls[name]
            totals.count += 1
            totals.time_ps += elapsed_ps
            if elapsed_ps > cost_ps:
                recorder.span(f"{machine.name}/{thread.name}", name, start_ps, clock.now)
            return result

        call.__name__ = call.__qualname__ = name
        call.__doc__, call.__module__ = body.__doc__, body.__module__
        call.__signature__ = signature  # type: ignore[attr-defined]
        return call


def _types(signature: inspect.Signature) -> list[tuple[type, ...]]:
    parameters = signature.parameters.values()
    return [_accepted(p.annotation) for p in parameters if p.kind is not p.VAR_POSITIONAL]


def _accepted(annotation: Any) -> tuple[type, ...]:
    origin = get_origin(annotation)
    if origin in (Union, UnionType):
        return tuple(kind for member in get_args(annotation) for kind in _accepted(member))
    if origin is Annotated:
        return _accepted(get_args(annotation)[0])
    kind = origin or annotation
    return (int,) if issubclass(kind, int) else (kind,)  # in C, enums and bools are integers


def _checked(
    name: str,
    signature: inspect.Signature,
    types: list[tuple[type, ...]],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> tuple[Any, ...]:
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{name}({', '.join(signature.parameters)}): {error}") from None
    bound.apply_defaults()
    values = []
    for (parameter, value), accepted in zip(bound.arguments.items(), types, strict=False):
        if int in accepted and hasattr(value, "__index__"):  # a NumPy integer
            value = operator.index(value)
        if not isinstance(value, accepted):
            wanted = " or ".join("None" if t is NoneType else t.__name__ for t in accepted)
            hint = " Did you mean its .value?" if type(value).__name__ == "Ref" else ""
            raise TypeError(
                f"{name}: {parameter} must be {wanted}, not {type(value).__name__}.{hint}"
            )
        values.append(value)
    return (*values, *bound.args[len(types) :])
