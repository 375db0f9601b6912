"""API functions that register, find and call packed functions."""

from collections.abc import Sequence

from cyclebed.runtimes.tvm import modules
from cyclebed.runtimes.tvm.library import API, ThreadLocals, name_of, status_of, thread_locals
from cyclebed.runtimes.tvm.modules import Module
from cyclebed.runtimes.tvm.registry import global_functions
from cyclebed.runtimes.tvm.structs import TVMFunctionHandle, TVMValue, kTVMNullptr
from cyclebed.sim.errors import suggest
from cyclebed.sim.ref import Ref

FunctionOut = Ref[TVMFunctionHandle | None]


@API.function(thread_locals, on_failure=-1)
def TVMBackendGetFuncFromEnv(
    local: ThreadLocals, mod_node: Module | None, func_name: str | None, out: FunctionOut | None
) -> int:
    """Find a function in the module's imports, or else among the global ones."""
    module, name = local.given(mod_node, "mod_node"), local.given(func_name, "func_name")
    out, registry = local.given(out, "out"), local.process.state(global_functions)
    function = modules.find_imported(module, name) or registry.get(name)
    if function is None:
        is_own = modules.find(module, name, in_imports=False)
        hint = " Its own are not searched." if is_own else suggest(name, registry, list_up_to=0)
        raise local.refuse(
            f"There is no function {name!r} in the module's imports or the global registry.{hint}"
        )
    out.value = function
    return 0


@API.function(thread_locals, on_failure=-1)
def TVMModImport(local: ThreadLocals, mod: Module | None, dep: Module | None) -> int:
    """Put `dep` last among the imports of `mod`."""
    if not modules.add_import(local.given(mod, "mod"), local.given(dep, "dep")):
        raise local.refuse("dep is mod, or imports it. Imports cannot form a cycle.")
    return 0


@API.function(thread_locals, on_failure=-1)
def TVMModGetFunction(
    local: ThreadLocals,
    mod: Module | None,
    func_name: str | None,
    query_imports: int,
    out: FunctionOut | None,
) -> int:
    """Find a function of the module itself, or of its imports too. A miss fills in None."""
    module, name = local.given(mod, "mod"), local.given(func_name, "func_name")
    local.given(out, "out").value = modules.find(module, name, in_imports=bool(query_imports))
    return 0


@API.function(thread_locals, on_failure=-1)
def TVMFuncRegisterGlobal(
    local: ThreadLocals, name: str | None, f: TVMFunctionHandle | None, override: int
) -> int:
    """Add a function to the registry of the calling process."""
    name, registry = local.given(name, "name"), local.process.state(global_functions)
    if name in registry and not override:
        raise local.refuse(f"There is a global function {name!r} already, and override is 0.")
    registry[name] = local.given(f, "f")
    return 0


@API.function(thread_locals, on_failure=-1)
def TVMFuncGetGlobal(local: ThreadLocals, name: str | None, out: FunctionOut | None) -> int:
    """Find a global function. A miss fills in None."""
    registry = local.process.state(global_functions)
    local.given(out, "out").value = registry.get(local.given(name, "name"))
    return 0


@API.function(thread_locals, on_failure=-1)
def TVMFuncCall(
    local: ThreadLocals,
    func: TVMFunctionHandle | None,
    arg_values: Sequence[TVMValue] | None,
    type_codes: Sequence[int] | None,
    num_args: int,
    ret_val: TVMValue | None,
    ret_type_code: Ref[int] | None,
) -> int:
    """Call a packed function. If it gives no result, the type code is kTVMNullptr."""
    func, ret_val = local.given(func, "func"), local.given(ret_val, "ret_val")
    ret_type_code = local.given(ret_type_code, "ret_type_code")
    values, codes = list(arg_values or ()), list(type_codes or ())
    if not 0 <= num_args <= min(len(values), len(codes)):
        raise local.refuse(
            f"num_args is {num_args}, with {len(values)} in arg_values and {len(codes)} in "
            "type_codes."
        )
    code = Ref[int](kTVMNullptr)
    if status := status_of(
        func, values[:num_args], codes[:num_args], num_args, ret_val, code, None
    ):
        raise local.refuse(local.last_error or f"{name_of(func)} returned {status}.")
    ret_type_code.value = code.value
    return 0
