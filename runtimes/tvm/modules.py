"""Modules: named sets of packed functions, which import each other."""

from collections.abc import Iterator, Mapping

from cyclebed.runtimes.tvm.structs import TVMBackendPackedCFunc, TVMFunctionHandle
from cyclebed.sim.threads import HostProcess, current_thread


class Module:
    """A module handle, or `mod_node`, that exports these functions."""

    def __init__(self, functions: Mapping[str, TVMBackendPackedCFunc] | None = None) -> None:
        self._functions = dict(functions or {})
        for name, function in self._functions.items():
            if not callable(function):
                raise TypeError(f"Module: {name} must be callable, not {type(function).__name__}.")
        self._imports: list[Module] = []
        self._cache: dict[str, TVMFunctionHandle] = {}

    def _own(self, name: str) -> TVMFunctionHandle | None:
        return self._functions.get(name)

    def _with_imports(self) -> Iterator["Module"]:
        """In the order of a search: depth first, each module before what it imports."""
        yield self
        for imported in self._imports:
            yield from imported._with_imports()


def add_import(module: Module, imported: Module) -> bool:
    """False, with nothing changed, if the module would come to import itself."""
    if module in imported._with_imports():
        return False
    module._imports.append(imported)
    return True


def find(module: Module, name: str, *, in_imports: bool) -> TVMFunctionHandle | None:
    for each in module._with_imports() if in_imports else [module]:
        if (function := each._own(name)) is not None:
            return function
    return None


def find_imported(module: Module, name: str) -> TVMFunctionHandle | None:
    """A function of its imports alone. What is found once is the answer from then on."""
    for imported in module._imports:
        if name in module._cache:
            break
        if (function := find(imported, name, in_imports=True)) is not None:
            module._cache[name] = function
    return module._cache.get(name)


class SystemLibrary:
    """A process's table of symbols, and the modules through which it is read."""

    def __init__(self, process: HostProcess) -> None:
        self.symbols: dict[str, object] = {}
        self.modules: dict[str, Module] = {}


class _SystemModule(Module):
    def __init__(self, symbols: Mapping[str, object], prefix: str) -> None:
        super().__init__()
        self._symbols, self._prefix = symbols, prefix

    def _own(self, name: str) -> TVMFunctionHandle | None:
        symbol = self._symbols.get(self._prefix + name, self._symbols.get(name))
        return symbol if callable(symbol) else None


def system_lib(prefix: str = "") -> Module:
    """The calling process's module of registered symbols. It tries `prefix + name`, then `name`."""
    library = current_thread().process.state(SystemLibrary)
    return library.modules.setdefault(prefix, _SystemModule(library.symbols, prefix))
