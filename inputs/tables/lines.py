"""The lines of a text file of any size, gzipped or not."""

import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path

from cyclebed.inputs.files import encoding_of, refuse_special
from cyclebed.sim import limits
from cyclebed.sim.errors import InputError

_BLOCK = 2**18
_HARMLESS_BYTES = 8 * 10**6  # however small the file that unpacks to them
_NOT_TEXT = {
    (b"PK\3\4", b"\xd0\xcf\x11\xe0"): "a workbook (.xlsx, .xls, .ods) or a zip archive",
    (b"PAR1\x15",): "a Parquet file",
    (b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"): "compressed, and not with gzip",
}


def stream_lines(path: Path) -> Iterator[str]:
    """Each has a plain newline."""
    try:
        refuse_special(path)
        with path.open("rb") as file:
            for block in _blocks(_unpacked(file, path), path):
                yield from io.StringIO(block)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{path}: this gzip file is damaged or cut short.") from None
    except UnicodeError:
        raise InputError(f"{path}: this is not a text file, or it is damaged.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None


def _unpacked(file: io.BufferedReader, path: Path) -> io.BufferedReader | gzip.GzipFile:
    head = file.read(2**15)
    file.seek(0)
    if not head.startswith(b"\x1f\x8b"):
        return file
    # A sample shows most gzip bombs at once, before millions of their rows are parsed.
    _check_expansion(path, len(head), len(zlib.decompressobj(wbits=31).decompress(head)))
    return gzip.GzipFile(fileobj=file)


def _check_expansion(path: Path, packed_bytes: int, unpacked_bytes: int) -> None:
    if unpacked_bytes > max(_HARMLESS_BYTES, limits.EXPANSION.most * packed_bytes):
        raise limits.EXPANSION.error(
            f"{path}: this unpacks to", "If that is right, unpack it and name the unpacked file."
        )


def _blocks(file: io.BufferedReader | gzip.GzipFile, path: Path) -> Iterator[str]:
    """The text, in pieces that end where a line does."""
    head = file.read(_BLOCK)
    file.seek(0)
    for signatures, kind in _NOT_TEXT.items():
        if head.startswith(signatures):
            raise InputError(f"{path}: this is {kind}. Save or unpack it as CSV.")
    size_bytes, longest = path.stat().st_size, limits.LINE.most
    encoding = encoding_of(head, complete=len(head) < _BLOCK)
    with io.TextIOWrapper(file, encoding, errors="replace") as text:
        while block := text.read(_BLOCK):
            rest = text.readline(longest)
            if "\0" in block or "\0" in rest:
                raise InputError(f"{path}: this is not a text file, or it is damaged.")
            if len(rest) == longest:
                raise limits.LINE.error(f"{path}: a line is longer than allowed,")
            _check_expansion(path, size_bytes, file.tell())
            yield (block + rest).replace("\ufeff", "")  # joined files have marks in the middle
