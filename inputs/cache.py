"""Bytes that are slow to make, kept in memory and in a folder that all processes share.

An entry starts with a digest of its key and its bytes. So one that is damaged, half written or
under another's name is made again, and a folder that cannot be used only costs time.
"""

import os
import tempfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from types import ModuleType

VARIABLE, OFF = "CYCLEBED_CACHE", "off"
MOST_BYTES, MOST_BYTES_IN_MEMORY = 256 << 20, 16 << 20
_LEAST_BYTES = 32 << 10  # what a small entry counts as, so that there are never too many to list
_SUFFIX = ".cyclebed"
_DIGEST_BYTES = sha256().digest_size

_recent: dict[str, bytes] = {}
"""Compressed, and the last used last."""
_room_bytes: dict[Path, int] = {}
"""What this process may yet write to a folder before it trims it."""


def cached(key: str, make: Callable[[], bytes]) -> bytes:
    """What `make` gives, or once gave. `key` spells out all that decides it, the code included."""
    name = sha256(key.encode(errors="surrogatepass")).hexdigest()
    packed = _recent.pop(name, None) or _read(name)
    if not packed:
        _write(name, packed := zlib.compress(make(), 1))
    _recent[name] = packed
    while sum(map(len, _recent.values())) > MOST_BYTES_IN_MEMORY:
        del _recent[next(iter(_recent))]
    return zlib.decompress(packed)


def source_digest(*packages: ModuleType) -> str:
    """For a key. Take it on import: by a later time, the files may hold other code than runs."""
    files = (file for each in packages for file in sorted(Path(each.__path__[0]).rglob("*.py")))
    return sha256(b"\0".join(file.read_bytes() for file in files if file.is_file())).hexdigest()


def folder() -> Path | None:
    """None if it is turned off, or the user has no home."""
    if chosen := os.environ.get(VARIABLE):
        return None if chosen == OFF else Path(os.path.expanduser(chosen))  # noqa: PTH111
    caches = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    return caches / "cyclebed" if caches.is_absolute() else None


def _read(name: str) -> bytes | None:
    if not (home := folder()):
        return None
    file, entry = home / (name + _SUFFIX), b""
    with suppress(OSError):
        entry = file.read_bytes()
        os.utime(file)
    packed = entry[_DIGEST_BYTES:]
    return packed if entry[:_DIGEST_BYTES] == _digest(name, packed) else None


def _write(name: str, packed: bytes) -> None:
    entry = _digest(name, packed) + packed
    size_bytes, step_bytes = max(len(entry), _LEAST_BYTES), MOST_BYTES // 16
    if not (home := folder()) or size_bytes > step_bytes:
        return
    with suppress(OSError):
        home.mkdir(0o700, parents=True, exist_ok=True)
        if _room_bytes.get(home, 0) < size_bytes:
            _trim(home, MOST_BYTES - step_bytes)
            _room_bytes[home] = step_bytes
        _room_bytes[home] -= size_bytes
        # If this is left behind, it has the suffix by which it is trimmed in its turn.
        descriptor, draft = tempfile.mkstemp(_SUFFIX, dir=home)
        with os.fdopen(descriptor, "wb") as stream:
            stream.write(entry)
        Path(draft).replace(home / (name + _SUFFIX))


def _trim(home: Path, left_bytes: int) -> None:
    """Keep the entries that were used last."""
    found = {}
    for file in home.glob("*" + _SUFFIX):
        with suppress(FileNotFoundError):  # another process was quicker
            found[file] = file.lstat()
    for file in sorted(found, key=lambda file: -found[file].st_mtime_ns):
        left_bytes -= max(found[file].st_size, _LEAST_BYTES)
        if left_bytes < 0:
            file.unlink(missing_ok=True)


def _digest(name: str, packed: bytes) -> bytes:
    return sha256(name.encode() + packed).digest()
