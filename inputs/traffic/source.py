"""A traffic file with the user's settings for it, and which of its columns plays which role."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from cyclebed.inputs.files import absent
from cyclebed.inputs.tables import fold, open_table
from cyclebed.inputs.traffic import headers
from cyclebed.sim.errors import InputError, suggest


class Source(NamedTuple):
    path: Path
    version: tuple[int, ...]
    """Changes whenever the file does."""
    columns: tuple[tuple[str, str], ...]
    time_unit: str | None = None
    date_order: str | None = None

    @classmethod
    def of(cls, path: Path, columns: Mapping[str, str | int] = {}, **times: str | None) -> "Source":
        """`columns` maps a role to a header, or to a column's number from 1."""
        if cause := absent(path):
            raise InputError(cause)
        status, chosen = path.stat(), sorted((role, str(x)) for role, x in columns.items())
        return cls(path, (status.st_ino, status.st_size, status.st_mtime_ns), (*chosen,), **times)


class Columns:
    """Finds the column for a role: the one that the user chose, or else by its header."""

    def __init__(self, source: Source, roles: Collection[str]) -> None:
        named = {fold(header) for _, header in source.columns if not header.isdecimal()} - {""}
        self.table = open_table(source.path, lambda x: fold(x) in named or headers.is_known(x))
        first = next((chunk for chunk in self.table.read(Counter()) if len(chunk)), None)
        if first is None:
            raise InputError(f"{source.path}: there are no rows below the header.")
        self.head = first.head(1000)
        self.chosen: dict[str, int] = {}
        for role, header in source.columns:
            if role.casefold() not in roles:
                raise InputError(f"{source.path}: `columns` has no {role!r}.{suggest(role, roles)}")
            self.chosen[role.casefold()] = self._locate(header)

    def matching(self, test: Callable[[str], bool]) -> list[int]:
        """The columns whose headers pass the test, less those that the user gave a role."""
        return [
            column
            for column, header in enumerate(self.table.headers)
            if test(header) and column not in self.chosen.values()
        ]

    def candidates(self, role: str) -> list[int]:
        """The column that the user chose for a role, or else those whose headers name it."""
        if role in self.chosen:
            return [self.chosen[role]]
        return self.matching(lambda header: headers.role(header) == role)

    def one_of(self, candidates: Sequence[int], role: str) -> int:
        if len(candidates) > 1:
            raise InputError(
                f"{self.table.path}: several columns could be the {role}: "
                f"{self.listed(candidates)}.{self.offer(candidates, role)}"
            )
        return candidates[0]

    def lack(self, role: str) -> str:
        listed = self.listed(range(len(self.table.headers)))
        return f"{self.table.path}: found no column for the {role} among {listed}."

    def offer(self, columns: Sequence[int], role: str) -> str:
        names = [f"{self.table.headers[at] or at + 1!s:.60}" for at in columns[:1]]
        return "".join(f' Choose one, as in columns = {{ {role} = "{name}" }}.' for name in names)

    def name(self, column: int) -> str:
        return self.table.headers[column] or f"column {column + 1}"

    def listed(self, columns: Sequence[int]) -> str:
        names = ", ".join(f"{self.name(column)!r:.60}" for column in columns[:20])
        return f"{names}, ..." if len(columns) > 20 else names

    def _locate(self, wanted: str) -> int:
        path, found = self.table.path, self.table.headers
        for spell in (str.strip, fold):
            matches = [column for column, text in enumerate(found) if spell(text) == spell(wanted)]
            if len(matches) == 1:
                return matches[0]
        if matches and any(found):
            numbers = " or ".join(str(column + 1) for column in matches)
            raise InputError(f"{path}: several columns are headed {wanted!r}. Give {numbers}.")
        if wanted.isdecimal() and 1 <= int(wanted) <= len(found):
            return int(wanted) - 1
        hint = suggest(wanted, filter(None, found)) or f" Give a number from 1 to {len(found)}."
        raise InputError(f"{path}: there is no column {wanted!r}.{hint}")
