"""Reading users' files, in the encodings that editors and spreadsheets save."""

import codecs
import gzip
import io
import json
import tomllib
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cyclebed.sim.errors import InputError

LONGEST_LINE = 4_000_000
"""In characters."""
_BLOCK = 2**18
# Logs shrink 5 to 50 times. A file of one repeated line shrinks up to 1,000 times.
_MOST_EXPANSION = 300
_NOT_TEXT = {
    (b"PK\3\4", b"\xd0\xcf\x11\xe0"): "a workbook (.xlsx, .xls, .ods) or a zip archive",
    (b"PAR1\x15",): "a Parquet file",
    (b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"): "compressed, and not with gzip",
}


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None


def read_text(path: Path) -> str:
    """The text of a UTF-8, UTF-16 or Windows-1252 file, with plain newlines."""
    data = read_bytes(path)
    try:
        text = data.decode(_encoding(data))
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{path}: this is not a text file, or it is damaged.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def stream_lines(path: Path) -> Iterator[str]:
    """The lines of a text file of any size, gzipped or not, each with a plain newline."""
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path}: this is a folder, a pipe or a device, not a file.")
        with path.open("rb") as file:
            for block in _blocks(_unpacked(file, path), path):
                yield from io.StringIO(block)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{path}: this gzip file is damaged or cut short.") from None
    except UnicodeError:
        raise InputError(f"{path}: this is not a text file, or it is damaged.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None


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


def _unpacked(file: io.BufferedReader, path: Path) -> io.BufferedReader | gzip.GzipFile:
    head = file.read(2**15)
    file.seek(0)
    if not head.startswith(b"\x1f\x8b"):
        return file
    # A sample shows most gzip bombs at once, before millions of their rows are parsed.
    _check_expansion(path, len(head), len(zlib.decompressobj(wbits=31).decompress(head)))
    return gzip.GzipFile(fileobj=file)


def _check_expansion(path: Path, packed_bytes: int, unpacked_bytes: int) -> None:
    if unpacked_bytes > max(2 * LONGEST_LINE, _MOST_EXPANSION * packed_bytes):
        raise InputError(
            f"{path}: this unpacks to over {_MOST_EXPANSION} times its size. "
            "If that is right, unpack it and name the unpacked file."
        )


def _blocks(file: io.BufferedReader | gzip.GzipFile, path: Path) -> Iterator[str]:
    """The text, in pieces that end where a line does."""
    head = file.read(_BLOCK)
    file.seek(0)
    for signatures, kind in _NOT_TEXT.items():
        if head.startswith(signatures):
            raise InputError(f"{path}: this is {kind}. Save or unpack it as CSV.")
    size_bytes = path.stat().st_size
    encoding = _encoding(head, complete=len(head) < _BLOCK)
    with io.TextIOWrapper(file, encoding, errors="replace") as text:
        while block := text.read(_BLOCK):
            rest = text.readline(LONGEST_LINE)
            if "\0" in block or "\0" in rest:
                raise InputError(f"{path}: this is not a text file, or it is damaged.")
            if len(rest) == LONGEST_LINE:
                raise InputError(f"{path}: a line is longer than {LONGEST_LINE:,} characters.")
            _check_expansion(path, size_bytes, file.tell())
            yield (block + rest).replace("\ufeff", "")  # joined files have marks in the middle


def _encoding(data: bytes, *, complete: bool = True) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if b"\0" in data[:2]:  # UTF-16 without a mark: half of the first character is zero
        return "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        codecs.getincrementaldecoder("utf-8")().decode(data, final=complete)
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8-sig"
