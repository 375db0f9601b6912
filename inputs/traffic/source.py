"""A traffic file with the user's settings for it, and which of its columns plays which role."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from cyclebed.inputs.tables import Table, fold, open_table
from cyclebed.inputs.traffic import headers
from cyclebed.sim.errors import InputError, suggest

_HEAD_ROWS = 1000


@dataclass(frozen=True, slots=True)
class Source:
    path: Path
    version: tuple[int, ...]
    """Changes whenever the file does."""
    columns: tuple[tuple[str, str], ...]
    time_unit: str | None
    date_order: str | None


class Columns:
    """Finds the column for a role: the one that the user chose, or else by its header."""

    def __init__(self, source: Source, roles: Collection[str]) -> None:
        named = {fold(header) for _, header in source.columns if not header.isdecimal()} - {""}
        self.table: Table = open_table(
            source.path, lambda header: fold(header) in named or headers.is_known(header)
        )
        every = range(len(self.table.headers))
        first = next(self.table.chunks(every, rows=_HEAD_ROWS), None)
        self.head = {column: first.cells[column] if first else [] for column in every}
        """The first cells of each column."""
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
        if len(candidates) == 1:
            return candidates[0]
        problem = "several columns could be" if candidates else "found no column for"
        listed = candidates or range(len(self.table.headers))
        shown = listed[0] if candidates or role == "time" else listed[-1]
        example = self.table.headers[shown] or shown + 1
        raise InputError(
            f"{self.table.path}: {problem} the {role}{':' if candidates else ' among'} "
            f'{self.listed(listed)}. Choose one, as in columns = {{ {role} = "{example!s:.60}" }}.'
        )

    def name(self, column: int) -> str:
        return self.table.headers[column] or f"column {column + 1}"

    def listed(self, columns: Sequence[int], *, list_up_to: int = 20) -> str:
        names = ", ".join(f"{self.name(column)!r:.60}" for column in columns[:list_up_to])
        return names + (", ..." if len(columns) > list_up_to else "")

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
