"""Compiling a loop nest's assembly, which LLVM must optimise and vectorise by itself."""

from __future__ import annotations

import ctypes
import re
from typing import Any

from llvmlite import binding, ir

from graphlift.backends.numba import kernels, machine
from graphlift.backends.numba.elementary import FUNCTIONS
from graphlift.extend import LoopJob

_SIGNATURE = ctypes.PYFUNCTYPE(None, *[ctypes.py_object] * 3, ctypes.c_int64)
_ELEMENTARY = re.compile(r'^declare (float|double) @"graphlift\.(\w+)\.', re.MULTILINE)


def _elementary_functions(assembly: str) -> ir.Module:
    """The definitions of those that it declares."""
    module = ir.Module()
    user = ir.Function(module, ir.FunctionType(ir.VoidType(), []), "user")
    builder = ir.IRBuilder(user.append_basic_block())
    for type, name in _ELEMENTARY.findall(assembly):
        FUNCTIONS[name](
            builder, ir.Constant(ir.FloatType() if type == "float" else ir.DoubleType(), 0)
        )
    builder.ret_void()
    for function in module.functions:
        function.linkage = "" if function.is_declaration else "linkonce_odr"
    return module


def _assemble(assembly: str, host: machine.Machine) -> bytes:
    target = machine.target_of(host)
    options = binding.create_pipeline_tuning_options(2)
    options.loop_vectorization = options.loop_interleaving = True
    passes = binding.create_pass_builder(target, options)
    with binding.create_context() as context, binding.parse_assembly(assembly, context) as module:
        module.link_in(binding.parse_assembly(str(_elementary_functions(assembly)), context))
        module.triple, module.data_layout = target.triple, str(target.target_data)
        module.verify()
        passes.getModulePassManager().run(module, passes)
        return bytes(target.emit_object(module))


def load(job: LoopJob) -> Any:
    host = machine.host()
    code = kernels.TOOLCHAIN.build(f"{host}{job.assembly}".encode(), _assemble, job.assembly, host)
    for name, address in job.addresses.items():
        binding.add_symbol(name, address)
    address, memory = machine.link(code, host, "kernel")
    kernel: Any = _SIGNATURE(address)
    kernel.memory = memory
    return kernel
