"""How one kernel calls another, so that nothing is optimised twice.

Numba optimises a callee and makes machine code for it, and does both again inside every caller above it, which
is over half of the time that compiling takes. Here a small callee stops at LLVM's intermediate code, and is
optimised within its caller. A large one is compiled apart, once, and its callers hold only its name.
"""

import copy
import zlib
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import llvmlite.binding
from numba.core import codegen, compiler, types
from numba.core.registry import CPUDispatcher

_linkers: dict[str, Callable[[], Any]] = {}  # By symbol: what makes that known to the linker of a later process.


class Kernel(CPUDispatcher):
    """Python calls it as any compiled function. Other kernels are handed its intermediate code, or its name."""

    def __init__(self, py_func: Any, locals: Any, targetoptions: Any, is_apart: bool = False) -> None:
        super().__init__(py_func, locals, targetoptions, pipeline_class=_WholeCompiler)
        self._as_callee = _Callee(py_func, locals, targetoptions, _NameCompiler if is_apart else _CalleeCompiler)

    def get_call_template(self, args: Any, kws: Any) -> Any:
        return self._as_callee.get_call_template(tuple(map(types.unliteral, args)), kws)

    def get_overload(self, sig: Any) -> Any:
        return self._as_callee.get_overload(sig)


class _Callee(CPUDispatcher):
    def add_overload(self, cres: Any) -> None:
        self.overloads[tuple(cres.signature.args)] = cres  # There is nothing for Python to call.


class _WholeCompiler(compiler.Compiler):
    def compile_extra(self, func: Any) -> Any:
        result = super().compile_extra(func)
        called = [_linkers[each.name] for each in result.library._final_module.functions if each.name in _linkers]
        return result._replace(reload_init=[*result.reload_init, *called])  # Loading it from the cache runs these.


class _CalleeCompiler(compiler.Compiler):
    def compile_extra(self, func: Any) -> Any:
        state = self.state
        state.library = _IntermediateCode(state.targetctx.codegen(), func.__qualname__)
        state.flags.no_compile = state.flags.no_cpython_wrapper = True
        return _registered(super().compile_extra(func), [state.library])


class _NameCompiler(compiler.Compiler):
    def compile_extra(self, func: Any) -> Any:
        linker = partial(_linked, func.__module__, func.__name__, tuple(self.state.args))
        result = linker()
        _linkers[result.fndesc.mangled_name] = linker
        return _registered(result, [])


class _IntermediateCode(codegen.JITCodeLibrary):
    def _optimize_functions(self, ll_module: Any) -> None:
        ll_module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def _registered(result: Any, libraries: list[Any]) -> Any:
    result = result._replace(entry_point=lambda: None, metadata={})  # The entry point only serves as a key.
    result.target_context.insert_user_function(result.entry_point, result.fndesc, libraries)
    return result


def _linked(module: str, name: str, args: tuple[Any, ...]) -> Any:
    """The kernel, compiled or loaded, under a symbol that is the same in every process."""
    kernel = getattr(import_module(module), name)
    kernel.compile(args)
    result = kernel.overloads[args]
    named = copy.copy(result.fndesc)
    named.mangled_name = f"{module}.{name}.{zlib.crc32(str(result.signature).encode()):08x}"
    llvmlite.binding.add_symbol(named.mangled_name, result.library.get_pointer_to_function(result.fndesc.mangled_name))
    return result._replace(fndesc=named)
