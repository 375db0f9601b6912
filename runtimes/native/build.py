"""The libraries, headers and launcher. They are compiled on first use, and kept in the cache."""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from cyclebed.inputs import cache
from cyclebed.runtimes.native import abi, headers, protocol
from cyclebed.sim.errors import InputError, suggest

CORE = "libcyclebed.so"

_HERE = Path(__file__).parent
_STRICT = ("-O2", "-Wall", "-Wextra", "-Werror", "-fno-stack-protector")


def flags(library: str, *, cflags: bool, libs: bool) -> list[str]:
    if library not in abi.LIBRARIES:
        raise InputError(f"There is no library {library!r}.{suggest(library, abi.LIBRARIES)}")
    home = built()
    compiling, linking = _flags(library, str(home))
    return [*(compiling if cflags else ()), *(linking if libs else ())]


def built() -> Path:
    """The folder that has include/, lib/, lib/pkgconfig/ and `launch`."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise InputError(
            f"C programs run only on Linux on x86-64, and this is {sys.platform} on "
            f"{platform.machine()}. Host code in Python runs anywhere."
        )
    if not (caches := cache.folder()):
        raise InputError(
            f"The C libraries are kept in the cache. Set {cache.VARIABLE} to a folder."
        )
    sources = (file for file in sorted(_HERE.rglob("*")) if file.suffix in (".c", ".h", ".json"))
    modules = (Path(str(each.__file__)) for each in (abi, headers, protocol, sys.modules[__name__]))
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in (*sources, *modules)))
    home = caches.absolute() / f"native-{digest.hexdigest()[:12]}"
    if not home.exists():
        try:
            caches.mkdir(0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=caches) as scratch:
                _build(draft := Path(scratch, "draft"), home)
                with suppress(OSError):  # another process was quicker
                    draft.rename(home)
        except OSError as error:
            raise InputError(
                f"The C libraries cannot be built in {caches}: {error.strerror}. Set "
                f"{cache.VARIABLE} to a folder that can be written."
            ) from None
    return home


def soname(library: str) -> str:
    return str(abi.of(library)["library"]["soname"])


def _flags(library: str, home: str) -> tuple[list[str], list[str]]:
    """A library may come before the files that need it, which a linker would take for no need."""
    kept = f"-Wl,--push-state,--no-as-needed,-l{library},--pop-state"
    return [f"-I{home}/include"], [f"-L{home}/lib", f"-Wl,-rpath,{home}/lib", kept, f"-l{library}"]


def _build(draft: Path, home: Path) -> None:
    files = {f"include/{path}": text for path, text in headers.headers().items()}
    for library in abi.LIBRARIES:
        compiling, linking = map(" ".join, _flags(library, str(home)))
        files[f"lib/pkgconfig/lib{library}.pc"] = (
            f"Name: lib{library}\nDescription: Simulated by cyclebed\nVersion: 1\n"
            f"Cflags: {compiling}\nLibs: {linking}\n"
        )
        files[f"src/{library}.c"] = headers.stubs(library)
        files[f"src/{library}.map"] = headers.version_script(library)
    for path, text in files.items():
        (draft / path).parent.mkdir(parents=True, exist_ok=True)
        (draft / path).write_text(text, encoding="utf-8")

    def shared(name: str, *rest: str) -> None:
        _cc(draft, "-shared", "-fPIC", f"-Wl,-soname,{name}", "-o", f"lib/{name}", *rest)

    _cc(draft, "-o", "launch", str(_HERE / "c/launch.c"))
    constants = (f"-D{name}={value}" for name, value in vars(protocol).items() if name.isupper())
    shared(CORE, *constants, str(_HERE / "c/core.c"), "-pthread", "-Wl,-z,now")
    for library in abi.LIBRARIES:
        versions = f"-Wl,--version-script,src/{library}.map"
        shared(
            soname(library),
            "-O0",
            f"src/{library}.c",
            versions,
            f"lib/{CORE}",
            "-Wl,-rpath,$ORIGIN",
        )
        (draft / f"lib/lib{library}.so").symlink_to(soname(library))


def _cc(folder: Path, *arguments: str) -> None:
    compiler = shlex.split(os.environ.get("CC") or "cc")
    if not shutil.which(compiler[0]):
        raise InputError(
            f"A C compiler is needed once, to build the libraries, and {compiler[0]} is not on "
            "PATH. Install gcc or clang, or name one in CC."
        )
    done = subprocess.run(
        [*compiler, *_STRICT, *arguments], cwd=folder, capture_output=True, text=True
    )
    if done.returncode:
        raise InputError(f"{compiler[0]} could not build the libraries:\n{done.stderr.strip()}")
