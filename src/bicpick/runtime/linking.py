"""Kernels that call kernels, optimised once.

Numba optimises a callee and makes machine code for it, and does both again inside every caller above it, which
is over half of the time that compiling takes. Here a kernel's callees stop at LLVM's intermediate code.
"""

from typing import Any

from numba.core import codegen, compiler
from numba.core.registry import CPUDispatcher


class _IntermediateCode(codegen.JITCodeLibrary):
    def _optimize_functions(self, ll_module: Any) -> None:
        ll_module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _CalleeCompiler(compiler.Compiler):
    def compile_extra(self, func: Any) -> Any:
        state = self.state
        state.library = _IntermediateCode(state.targetctx.codegen(), func.__qualname__)
        state.flags.no_compile = state.flags.no_cpython_wrapper = True
        result = super().compile_extra(func)._replace(entry_point=lambda: None)  # It only serves as a key.
        result.target_context.insert_user_function(result.entry_point, result.fndesc, [result.library])
        return result


class _Callee(CPUDispatcher):
    def add_overload(self, cres: Any) -> None:
        self.overloads[tuple(cres.signature.args)] = cres  # There is no machine code for Python to call.


class Kernel(CPUDispatcher):
    """Python calls it as any compiled function. Other kernels are handed its intermediate code."""

    def __init__(self, py_func: Any, locals: Any, targetoptions: Any) -> None:
        super().__init__(py_func, locals, targetoptions)
        self._as_callee = _Callee(py_func, locals, targetoptions, pipeline_class=_CalleeCompiler)

    def get_call_template(self, args: Any, kws: Any) -> Any:
        return self._as_callee.get_call_template(args, kws)

    def get_overload(self, sig: Any) -> Any:
        return self._as_callee.get_overload(sig)
