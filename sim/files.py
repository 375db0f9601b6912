"""Reading users' files, in the encodings that editors and spreadsheets save."""

import codecs
import json
import tomllib
from pathlib import Path
from typing import Any

from cyclebed.sim.errors import InputError


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None


def read_text(path: Path) -> str:
    """The text of a UTF-8, UTF-16 or Windows-1252 file, with plain newlines."""
    data = read_bytes(path)
    try:
        text = _decode(data)
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{path}: this is not a text file, or it is damaged.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_json(path: Path) -> dict[str, Any]:
    """The object that a JSON file holds."""
    try:
        document = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg})."
        ) from None
    except RecursionError:
        raise InputError(f"{path}: nested too deeply to read.") from None
    if not isinstance(document, dict):
        raise InputError(f"{path}: expected a JSON object in braces at the top.")
    return document


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f'{path}: not valid TOML: {error}. Text and quantities need quotes, as in "60 s".'
        ) from None
    except RecursionError:
        raise InputError(f"{path}: nested too deeply to read.") from None


def starts_like_json(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(256).lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"{")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None


def check_format(found: object, newest: int, where: str) -> None:
    """Refuse a file whose format version this release does not know."""
    if type(found) is not int or found < 1:
        raise InputError(f"{where}: format = {found!r} must be a whole number, such as {newest}.")
    if found > newest:
        raise InputError(
            f"{where}: format = {found!r} is unknown to this cyclebed, which reads up to "
            f"format = {newest}. If a newer one wrote the file, upgrade."
        )


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16")
    if b"\0" in data[:2]:  # UTF-16 without a mark: half of the first character is zero
        return data.decode("utf-16-be" if data[0] == 0 else "utf-16-le")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252")
