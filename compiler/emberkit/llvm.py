"""LLVM's set-up: the processors that it compiles for, its passes, and the way from text to an object file."""

import functools
import platform
from typing import Any, Final, NamedTuple

import llvmlite.binding as binding

from emberkit.forks import delaying_forks

# The oldest that numpy's own wheels run on. Building for the host's was no faster, and a wheel could not carry it.
_BASELINE_CPUS: Final = {"x86_64": "x86-64-v2", "amd64": "x86-64-v2"}

_LIGHT_PASSES: Final = (
    "always_inliner",
    "instruction_combine",
    "jump_threading",
    "simplify_cfg",
    "instruction_combine",
    "simplify_cfg",
)
"""Level 1 is for text that is nearly optimal as written, and these take half the time of LLVM's own pipelines."""


class Processor(NamedTuple):
    """A target, as LLVM names it."""

    triple: str
    name: str
    features: str
    """As in "+avx2,-avx512f"."""

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")


@functools.cache
def host_processor() -> Processor:
    """Describes the processor that this process runs on."""
    with delaying_forks():
        features = binding.get_host_cpu_features().flatten()
        return Processor(binding.get_process_triple(), binding.get_host_cpu_name(), features)


def _new_machine(processor: Processor, level: int) -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.Target.from_triple(processor.triple).create_target_machine(
        cpu=processor.name, features=processor.features, opt=level, reloc="pic", codemodel="small"
    )


_machine = functools.cache(_new_machine)


def baseline_machine() -> Any:
    """Gives the target for code that is built ahead of time, and may run on another processor."""
    return _machine(Processor(binding.get_process_triple(), _BASELINE_CPUS.get(platform.machine().lower(), ""), ""), 3)


def optimise(module: Any, machine: Any, level: int) -> None:
    """Runs the passes of a level from 0 to 3 over a module, in place."""
    tuning = binding.create_pipeline_tuning_options(speed_level=level)
    # Our loops are short or have side exits, and a vector copy of a value stalls on the stores that made it.
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = tuning.loop_interleaving = False
    with binding.create_pass_builder(machine, tuning) as builder:
        passes = builder.getModulePassManager() if level > 1 else binding.create_new_module_pass_manager()
        for name in _LIGHT_PASSES if level == 1 else ():
            getattr(passes, f"add_{name}_pass")()
        passes.run(module, builder)
        # Its own `close` frees nothing in llvmlite 0.50.
        binding.NewPassManager._dispose(passes)
        passes.detach()


def translate(text: str, level: int, form: str = "object") -> Any:
    """Compiles a module for this processor. Gives an object file's bytes, or the text of form "llvm" or "assembly"."""
    # A context never forgets a constant, so each module gets its own.
    with delaying_forks(), binding.create_context() as context, binding.parse_assembly(text, context) as module:
        machine = _machine(host_processor(), max(level, 2) if level else 0)
        module.triple = machine.triple
        module.data_layout = str(machine.target_data)
        module.verify()
        optimise(module, machine, level)
        return {"object": machine.emit_object, "assembly": machine.emit_assembly, "llvm": str}[form](module)


def link_in_memory(objects: list[bytes], imports: dict[str, int]) -> Any:
    """Loads object files with LLVM's own linker. Gives the engine, which owns their memory."""
    for name, address in imports.items():
        binding.add_symbol(name, address)
    with binding.parse_assembly("") as empty:
        # An engine takes its machine for its own.
        engine = binding.create_mcjit_compiler(empty, _new_machine(host_processor(), 0))
        # Or it would compile the module, which on aarch64 takes half a megabyte of this thread's stack.
        engine.remove_module(empty)
    for code in objects:
        engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine
