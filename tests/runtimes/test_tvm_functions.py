"""TVM's names, last errors, modules, registries and packed functions."""

import inspect
from pathlib import Path

import pytest

from cyclebed import InputError, Ref, Testbed
from cyclebed.runtimes import tvm

NAMES = Path(__file__).with_name("tvm_names.txt").read_text().splitlines()[1:]


@pytest.fixture
def bed():
    with Testbed("generic-cpu") as bed:
        yield bed


def constant(number):
    def packed(args, type_codes, num_args, out_ret_value, out_ret_tcode, resource_handle):
        out_ret_value.v_int64, out_ret_tcode.value = number, tvm.kTVMArgInt
        return 0

    return packed


def result_of(function):
    value = tvm.TVMValue()
    assert tvm.TVMFuncCall(function, None, None, 0, value, Ref()) == 0
    return value.v_int64


def from_env(module, name):
    out = Ref()
    return result_of(out.value) if tvm.TVMBackendGetFuncFromEnv(module, name, out) == 0 else None


def exported(module, name, query_imports=0):
    out = Ref("untouched")
    assert tvm.TVMModGetFunction(module, name, query_imports, out) == 0
    return out.value and result_of(out.value)


@pytest.mark.parametrize("line", NAMES, ids=lambda line: line.split()[0])
def test_every_name_of_the_header_is_there_with_its_parameters(line):
    name, *parameters = line.split()
    assert name in tvm.__all__
    if inspect.isfunction(found := getattr(tvm, name)):
        assert list(inspect.signature(found).parameters) == parameters


def test_type_codes_have_their_c_values():
    names = (
        "kDLInt kDLUInt kDLFloat kTVMOpaqueHandle kTVMNullptr kTVMDataType kDLDevice "
        "kTVMDLTensorHandle kTVMObjectHandle kTVMModuleHandle kTVMPackedFuncHandle kTVMStr "
        "kTVMBytes kTVMNDArrayHandle kTVMObjectRValueRefArg kTVMArgBool kTVMExtBegin"
    )
    assert [getattr(tvm, name) for name in names.split()] == list(range(17))


def test_an_unknown_architecture_is_refused():
    with pytest.raises(InputError, match="Did you mean 'x86-64'"):
        Testbed("generic-cpu", set={"cpu.architecture": "x86-65"})


def test_each_thread_has_a_last_error_that_success_leaves_alone(bed):
    assert tvm.TVMGetLastError() == ""
    tvm.TVMAPISetLastError("first")
    tvm.TVMAPISetLastError("second")
    assert tvm.TVMBackendRegisterSystemLibSymbol("f", 1) == 0
    assert bed.join(bed.spawn(tvm.TVMGetLastError)) == ""
    assert [tvm.TVMGetLastError(), tvm.TVMGetLastError()] == ["second", "second"]
    assert bed.now == pytest.approx(7 * 20e-9)


def test_run_once_fills_the_handle_first_and_never_retries(bed):
    handle, seen = Ref(), []

    def set_up(cdata):
        seen.append((cdata, handle.value, tvm.TVMBackendRunOnce(handle, set_up, cdata, 0)))
        return 7

    assert [tvm.TVMBackendRunOnce(handle, set_up, "data", 4) for _ in range(2)] == [7, 0]
    assert seen == [("data", 1, 0)]


def test_imports_are_searched_depth_first_and_before_the_globals(bed):
    root = tvm.Module({"own": constant(0), "a": constant(0)})
    first = tvm.Module({"a": constant(1)})
    deep = tvm.Module({"a": constant(2), "b": constant(2)})
    second = tvm.Module({name: constant(3) for name in "abc"})
    for module, imported in [(root, first), (first, deep), (root, second)]:
        assert tvm.TVMModImport(module, imported) == 0
    for name in "abcd":
        tvm.TVMFuncRegisterGlobal(name, constant(4), 0)
    assert [from_env(root, name) for name in "abcd"] == [1, 2, 3, 4]
    assert from_env(root, "own") is None
    assert "'own'" in tvm.TVMGetLastError()
    assert "Its own are not searched" in bed.last_failure.reason
    assert [exported(root, "a"), exported(root, "b"), exported(root, "b", 1)] == [0, None, 2]


def test_hits_in_imports_are_cached_and_global_hits_are_not(bed):
    root, first = tvm.Module(), tvm.Module()
    tvm.TVMModImport(root, first)
    tvm.TVMModImport(root, tvm.Module({"f": constant(1)}))
    tvm.TVMFuncRegisterGlobal("g", constant(1), 0)
    assert [from_env(root, "f"), from_env(root, "g")] == [1, 1]
    tvm.TVMModImport(first, tvm.Module({"f": constant(2), "g": constant(2)}))
    assert [from_env(root, "f"), from_env(root, "g")] == [1, 2]


def test_imports_cannot_form_a_cycle(bed):
    a, b = tvm.Module(), tvm.Module()
    assert [tvm.TVMModImport(*pair) for pair in [(a, b), (b, a), (a, a)]] == [0, -1, -1]
    assert "cycle" in tvm.TVMGetLastError()


def test_a_global_function_is_replaced_only_on_request_and_belongs_to_its_process(bed):
    def get():
        out = Ref("untouched")
        assert tvm.TVMFuncGetGlobal("f", out) == 0
        return out.value and result_of(out.value)

    assert [tvm.TVMFuncRegisterGlobal("f", constant(n), 0) for n in (1, 2)] == [0, -1]
    assert get() == 1
    assert tvm.TVMFuncRegisterGlobal("f", constant(3), 1) == 0
    assert (get(), bed.join(bed.spawn_process(get))) == (3, None)


def test_the_system_library_tries_its_prefix_and_then_the_bare_name(bed):
    bare = constant(1)
    for name, function in [("f", bare), ("f", bare), ("g", constant(2)), ("net_g", constant(3))]:
        assert tvm.TVMBackendRegisterSystemLibSymbol(name, function) == 0
    net = tvm.system_lib("net_")
    assert net is tvm.system_lib("net_") is not tvm.system_lib()
    assert [exported(net, name) for name in "fgh"] == [1, 3, None]
    assert exported(tvm.system_lib(), "g") == 2
    assert not bed.result().summary["warnings"]

    assert tvm.TVMBackendRegisterSystemLibSymbol("f", constant(4)) == 0
    assert exported(net, "f") == 4
    assert "f was registered with TVM again" in bed.result().summary["warnings"][0]


def test_only_five_functions_of_the_environment_are_accepted(bed):
    names = "PyErr_CheckSignals Py_IncRef Py_DecRef PyGILState_Ensure PyGILState_Release"
    assert [tvm.TVMBackendRegisterEnvCAPI(name, 1) for name in names.split()] == [0] * 5
    assert not bed.result().summary["warnings"]
    assert tvm.TVMBackendRegisterEnvCAPI("Py_IncRef", 2) == 0
    assert len(bed.result().summary["warnings"]) == 1
    assert tvm.TVMBackendRegisterEnvCAPI("Py_Finalize", 1) == -1
    assert "Py_Finalize" in tvm.TVMGetLastError()


def test_a_packed_function_gets_its_arguments_and_a_preset_result(bed):
    calls, code = [], Ref()

    def packed(args, type_codes, num_args, out_ret_value, out_ret_tcode, resource_handle):
        calls.append((args, type_codes, num_args, out_ret_tcode.value, resource_handle))
        return 0

    values = [tvm.TVMValue(v_float64=1.5), tvm.TVMValue(v_str="x")]
    assert tvm.TVMFuncCall(packed, values, [2, 11], 2, tvm.TVMValue(), code) == 0
    assert calls == [(values, [2, 11], 2, 4, None)]
    assert code.value == tvm.kTVMNullptr
    assert tvm.TVMFuncCall(packed, values, [2], 2, tvm.TVMValue(), code) == -1


def test_a_packed_function_that_fails_keeps_its_message(bed):
    def packed(*_):
        tvm.TVMAPISetLastError("bad shape")
        return -1

    code = Ref()
    assert tvm.TVMFuncCall(packed, [], [], 0, tvm.TVMValue(), code) == -1
    assert (tvm.TVMGetLastError(), bed.last_failure.reason) == ("bad shape", "bad shape")
    assert code.value is None


@pytest.mark.parametrize(
    ("function", "args", "name"),
    [
        (tvm.TVMBackendGetFuncFromEnv, (None, "f", Ref()), "mod_node"),
        (tvm.TVMBackendGetFuncFromEnv, (tvm.Module(), "f", None), "out"),
        (tvm.TVMBackendRegisterSystemLibSymbol, (None, 1), "name"),
        (tvm.TVMBackendRunOnce, (None, print, None, 0), "handle"),
        (tvm.TVMBackendParallelLaunch, (None, None, 0), "flambda"),
        (tvm.TVMBackendParallelBarrier, (0, None), "penv"),
        (tvm.TVMBackendFreeWorkspace, (1, 0, None), "ptr"),
        (tvm.TVMFuncCall, (None, [], [], 0, tvm.TVMValue(), Ref()), "func"),
    ],
)
def test_a_null_pointer_is_a_failure(bed, function, args, name):
    assert function(*args) == -1
    assert tvm.TVMGetLastError() == f"{name} is None."


def test_a_wrong_python_type_raises(bed):
    with pytest.raises(TypeError, match="flambda must be Callable"):
        tvm.TVMBackendParallelLaunch("kernel", None, 0)
    with pytest.raises(TypeError, match="must return an int status, not str"):
        tvm.TVMBackendRunOnce(Ref(), str, "done", 0)
    with pytest.raises(TypeError, match="f must be callable"):
        tvm.Module({"f": 1})
