"""The processor that kernels are compiled for, and LLVM's way from IR to running code."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from llvmlite import binding, ir


class Machine(NamedTuple):
    name: str
    features: str

    def has(self, *features: str) -> bool:
        return _enabled(self.features).issuperset(features)

    @property
    def register(self) -> int:
        """The bytes in a vector register."""
        return 64 if self.has("avx512bw", "avx512vl") else 32 if self.has("avx2") else 16

    @property
    def fuses_products(self) -> bool:
        """Whether it has a fused multiply-add. Only on x86 is that optional."""
        return self.has("fma") or not self.has("sse2")

    def can_mask(self, itemsize: int) -> bool:
        """Whether it loads and stores some of a vector's lanes in one instruction."""
        return self.register == 64 or (self.register == 32 and itemsize >= 4)


@functools.cache
def _enabled(features: str) -> frozenset[str]:
    return frozenset(each[1:] for each in features.split(",") if each.startswith("+"))


@functools.cache
def host() -> Machine:
    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM can't tell on every system.
        features = ""
    return Machine(binding.get_host_cpu_name(), features)


def target_of(machine: Machine) -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(machine.name, machine.features, opt=2, jit=True)


def assemble(module: ir.Module, machine: Machine) -> bytes:
    """An object file. The IR has its vectors already, so LLVM is only asked to tidy it."""
    target = target_of(machine)
    module.triple, module.data_layout = target.triple, str(target.target_data)
    options = binding.create_pipeline_tuning_options(1)
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
    passes = binding.create_pass_builder(target, options)
    # A module must be freed before its context, and the collector keeps to no order.
    with (
        binding.create_context() as context,
        binding.parse_assembly(str(module), context) as parsed,
    ):
        parsed.verify()
        passes.getModulePassManager().run(parsed, passes)
        return bytes(target.emit_object(parsed))


def link(code: bytes, machine: Machine, symbol: str) -> tuple[int, object]:
    """A function's address in the object file, and the object that keeps it in memory."""
    empty = binding.parse_assembly("", binding.get_global_context())  # That is never freed.
    empty.triple = binding.get_process_triple()
    engine = binding.create_mcjit_compiler(empty, target_of(machine))
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine.get_function_address(symbol), (engine, code)
