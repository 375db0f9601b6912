"""The errors that users meet, and help with wording them."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A file, name or value from the user is wrong. The message says where, and how to mend it."""


class NoTimes(InputError):
    """No column of a traffic file tells when its requests came."""


class Deadlock(RuntimeError):
    """The simulation cannot go on. The message says which thread waits for what."""


class Interrupted(Deadlock, KeyboardInterrupt):
    """Ctrl-C, with the same report as a deadlock."""


def suggest(name: str, known: Iterable[str], *, list_up_to: int = 16) -> str:
    """A sentence to append to an error: the nearest known name, or else the choices if few."""
    by_folded = {choice.casefold(): choice for choice in known}
    nearest = difflib.get_close_matches(name.casefold()[:200], by_folded, n=1)
    if nearest:
        return f" Did you mean {by_folded[nearest[0]]!r}?"
    if 0 < len(by_folded) <= list_up_to:
        return f" Choose from: {', '.join(by_folded.values())}."
    return ""
