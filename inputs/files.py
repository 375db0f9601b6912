"""Reading users' files, in the encodings that editors and spreadsheets save."""

import json
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from io import BufferedReader
from itertools import islice
from pathlib import Path
from typing import Any

from charset_normalizer import CharsetMatch, from_bytes

from cyclebed.sim import limits
from cyclebed.sim.errors import InputError, suggest

_ENCODINGS = {"utf_8": 0, "cp1252": 1, "latin_1": 2, "utf_16": 3, "utf_16_le": 3, "utf_16_be": 3}
"""Of those that fit, the lowest is taken."""
_CURLY_QUOTES = re.compile("[\u2018-\u201f\u00ab\u00bb]")
_NO_TEXT = re.compile("[\0\ud800-\udfff]")
# One step of a dotted key. tomllib takes quadratic time and memory over a long one.
_KEY_STEP = r"""\.[ \t]*+(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+"""


def absent(path: Path) -> str:
    """An error message if nothing is at this path, or else an empty string."""
    try:
        path.stat()
    except (FileNotFoundError, ValueError):  # no file has a NUL in its name
        near = [entry.name for entry in islice(path.parent.glob("*"), 1000)]
        return f"{path}: no such file.{suggest(path.name, near, list_up_to=0)}"
    except OSError as error:
        return f"{path}: {error.strerror}."
    return ""


def expanded(written: str | Path) -> Path:
    """The path with a leading ~ as the home folder. An unknown ~user stays as it is."""
    return Path(os.path.expanduser(written))  # noqa: PTH111


@contextmanager
def opened(path: Path) -> Iterator[BufferedReader]:
    """A file to read bytes from. Whatever the system refuses becomes an InputError."""
    try:
        refuse_special(path)
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None


def read_bytes(path: Path, limit: limits.Limit | None = None) -> bytes:
    with opened(path) as file:
        if limit:
            limit.check(path.stat().st_size, str(path))
        return file.read()


def read_text(path: Path, limit: limits.Limit = limits.TEXT_BYTES) -> str:
    """The text of a UTF-8, UTF-16 or Windows-1252 file, with plain newlines."""
    return str(decoded(read_bytes(path, limit), path)).replace("\r\n", "\n").replace("\r", "\n")


def decoded(data: bytes, path: Path) -> CharsetMatch:
    matches = from_bytes(data, cp_isolation=list(_ENCODINGS), threshold=1.0)
    # Not `best()`, which takes UTF-8 with a lone euro sign for Windows-1252.
    match = min(matches, key=lambda match: _ENCODINGS[match.encoding], default=None)
    if match is None or "\0" in str(match):
        raise InputError(f"{path}: this is not a text file, or it is damaged.")
    return match


def read_json(path: Path) -> dict[str, Any]:
    """The object that a JSON file holds."""
    if not isinstance(document := read_json_value(path), dict):
        raise InputError(f"{path}: expected a JSON object in braces at the top.")
    return document


def read_json_value(path: Path) -> object:
    text = read_text(path)
    try:
        document = json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg})."
            f"{_json_mend(text, error.pos)}"
        ) from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (RecursionError, ValueError) as error:
        raise _unreadable(path, error) from None
    check_document(document, str(path))
    return document


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path, limits.TOML_BYTES)
    if re.search(f"(?:{_KEY_STEP}){{{min(limits.NESTING.most, len(text) + 1)}}}", text):
        raise limits.NESTING.error(f"{path}: a key is nested too deeply,")
    try:
        document = tomllib.loads(_with_plain_indents(text))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML: {error}.{_toml_mend(error, text)}") from None
    except (RecursionError, ValueError) as error:
        raise _unreadable(path, error) from None
    check_document(document, str(path))
    return document


def check_document(document: object, where: str) -> None:
    """Refuse a parsed document with too deep a nesting, a huge number or invalid text."""
    most, waiting = limits.NESTING.most, [(document, 1)]
    while waiting:
        value, depth = waiting.pop()
        if isinstance(value, str):
            if _NO_TEXT.search(value):
                raise InputError(f"{where}: {value!r:.60} holds a NUL, or is otherwise not text.")
        elif isinstance(value, int):
            if value.bit_length() > 256:
                raise InputError(f"{where}: a number in it has too many digits.")
        elif isinstance(value, list | tuple | Mapping):
            if depth > most:
                raise limits.NESTING.error(f"{where}: nested too deeply,")
            inner = [*value, *value.values()] if isinstance(value, Mapping) else value
            waiting += ((each, depth + 1) for each in inner)


def read_start(path: Path) -> bytes:
    """Enough of a file to tell its format."""
    with opened(path) as file:
        return file.read(256)


def starts_like_json(path: Path) -> bool:
    return read_start(path).lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"{")


def check_format(found: object, newest: int, where: str) -> None:
    """Refuse a file whose format version this release does not know."""
    if type(found) is not int or found < 1:
        raise InputError(f"{where}: format = {found!r} must be a whole number, such as {newest}.")
    if found > newest:
        raise InputError(
            f"{where}: format = {found!r} is unknown to this cyclebed, which reads up to "
            f"format = {newest}. If a newer one wrote the file, upgrade."
        )


def refuse_special(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: this is a folder, a pipe or a device, not a file.")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if table.setdefault(key, value) is not value and table[key] != value:
            raise InputError(
                f"{key!r:.60} is given twice, as {table[key]!r:.60} and as {value!r:.60}. "
                "Remove one."
            )
    return table


def _unreadable(path: Path, error: Exception) -> InputError:
    if isinstance(error, RecursionError):
        return limits.NESTING.error(f"{path}: nested too deeply,")
    return InputError(f"{path}: a number in it has too many digits.")


def _with_plain_indents(text: str) -> str:
    """Text copied from a web page has no-break spaces before its keys and around their `=`."""
    start = r"(?m)^[\w.\- \t\xa0]*+(?:=[ \t\xa0]*+)?"
    return re.sub(start, lambda found: found[0].replace("\xa0", " "), text)


def _json_mend(text: str, at: int) -> str:
    if not text.strip():
        return " The file is empty."
    if text.startswith(("//", "/*", "#"), at):
        return " JSON has no comments."
    if text.startswith(("}", "]"), at) and text[:at].rstrip().endswith(","):
        return " Remove the comma after the last entry."
    return _stray_character(text[at : at + 1])


def _toml_mend(error: tomllib.TOMLDecodeError, text: str) -> str:
    at = re.search(r"line (\d+), column (\d+)", str(error))
    line = text.split("\n")[int(at[1]) - 1] if at else text.rstrip().rpartition("\n")[2]
    rest = line[int(at[2]) - 1 :] if at else ""
    if re.search("overwrite|twice|Duplicate|redefine|immutable", str(error)):
        return f" A key or a table is given twice. Remove or rename one: {line.strip()!r:.80}"
    if re.match("(?i)true|false", rest):
        return " Write true and false in small letters."
    if re.search("Unescaped|hex value", str(error)):
        return " Write a Windows path with / or in 'single quotes'."
    return (
        _stray_character(rest[:1])
        or _stray_character("".join(_CURLY_QUOTES.findall(line)))
        or ' Text and quantities need quotes, as in "60 s".'
    )


def _stray_character(found: str) -> str:
    if _CURLY_QUOTES.match(found):
        return ' It has curly quotes, as a word processor types them. Use straight ones: ".'
    if found == "`":
        return " Remove the ``` lines, which belong to the page that it was copied from."
    if not found.isascii() and not found.isprintable():
        return f" It has an invisible character there, U+{ord(found):04X}. Type the line again."
    return ""
