"""Readies a WASI command for a timed run."""

from emberjit.lab.timing import Subject
from emberjit.limits import Limits
from emberjit.policy import TierPolicy, policy_for
from emberjit.wasm import Module, Wasi
from emberjit.wasm.commands import run_command
from emberjit.wasm.tiers.code import ModuleCode
from emberjit.wasm.wasi.process import Process


def command_subject(module: Module, engine: str | TierPolicy, wasi: Wasi, limits: Limits | None) -> Subject:
    """Gives the command code of its own, so that it starts cold."""
    code = ModuleCode(module.structure, module.name, policy_for(engine))
    process = Process(wasi, module.name)
    return Subject(lambda: run_command(code, process, limits or Limits()), lambda: code.log.fuel, code.log.report)
