"""Runs a program cold under each policy."""

import dataclasses
import functools
import itertools
import operator
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Final

from emberc import Program
from emberjit.lab.comparing import Discard
from emberjit.lab.profiling import run_to_end
from emberjit.lab.sweeps.results import Sweep, Trial
from emberjit.lab.timing import Subject, TimedRun, cold_copy, script_subject, timed_run
from emberjit.policy import TierPolicy, name_of_pass, policy_for
from emberjit.runtime.loading.sources import Source, as_program
from emberjit.vm import VM
from emberkit.worker.calls import end_idle_workers

if TYPE_CHECKING:
    from emberjit.wasm import Module

Engine = str | TierPolicy
Policies = Mapping[str, Engine] | Iterable[Engine]

_WASM_MAGIC: Final = b"\0asm"
_runs: Final = itertools.count()


def _label(engine: Engine) -> str:
    """Names a policy by its class, and by the fields in which it differs from the default."""
    if isinstance(engine, str):
        return engine
    words = [] if type(engine) is TierPolicy else [type(engine).__name__]
    for field in dataclasses.fields(engine):
        if field.name != "cache" and (value := getattr(engine, field.name)) != field.default:
            words.append(f"{field.name}={'+'.join(map(name_of_pass, value)) if field.name == 'passes' else value}")
    return ",".join(words) or "auto"


def _labelled(policies: Policies) -> dict[str, Engine]:
    if isinstance(policies, Engine) or not isinstance(policies, Iterable):
        raise TypeError(f"policies must be a list of policies, or a mapping from labels to them, not {policies!r}")
    labelled: dict[str, Engine] = {}
    for given, engine in policies.items() if isinstance(policies, Mapping) else ((None, each) for each in policies):
        policy_for(engine)  # A bad one is refused before anything runs.
        label = _label(engine) if given is None else str(given)
        choices = itertools.chain([label], (f"{label} ({number})" for number in itertools.count(2)))
        labelled[next(each for each in choices if each not in labelled)] = engine
    if not labelled:
        raise ValueError("a sweep needs at least one policy")
    return labelled


def _cold(engine: Engine) -> Engine:
    """Returns an engine that shares nothing with any run so far, not even the code of the library or of a module."""
    policy = policy_for(engine)
    return dataclasses.replace(policy, cache=None, group=f"sweep {next(_runs)}") if policy else engine


def sweep_runs(name: str, new_subject: Callable[[Engine], Subject], policies: Policies, rounds: int) -> Sweep:
    """Times what `new_subject` makes for each engine."""
    if operator.index(rounds) < 1:
        raise ValueError(f"rounds must be at least 1, not {rounds}")
    engines = _labelled(policies)
    runs: dict[str, list[TimedRun]] = {label: [] for label in engines}
    # The policies take turns, so that a slow period of the computer falls on all of them.
    for _ in range(rounds):
        for label, engine in engines.items():
            end_idle_workers()  # Or only the first run would wait for one to start.
            runs[label].append(timed_run(new_subject(_cold(engine))))
    return Sweep(name, {label: Trial(label, engines[label], runs[label]) for label in engines})


def _as_module(code: object) -> "Module | None":
    """Returns the WebAssembly module that some code is, or None if it is Lua."""
    is_path = isinstance(code, os.PathLike) and os.fsdecode(code).lower().endswith(".wasm")
    if is_path or (isinstance(code, bytes) and code.startswith(_WASM_MAGIC)):
        from emberjit.wasm import Module

        return Module(code)  # type: ignore[arg-type]
    wasm = sys.modules.get("emberjit.wasm")
    return code if wasm and isinstance(code, wasm.Module) else None


def _command(module: "Module", options: Mapping[str, Any], engine: Engine) -> Subject:
    """Readies a WASI command, as `emberjit.wasm.run` would run it."""
    from emberjit.lab.commands import command_subject
    from emberjit.wasm import Wasi

    settings = {"stdin": b"", "stdout": Discard(), "stderr": Discard(), "seed": 0, **options}
    limits = settings.pop("limits", None)
    settings["arguments"] = [module.name, *settings.get("arguments", ())]
    return command_subject(module, engine, Wasi(**settings), limits)


def sweep(
    code: "Source | Program | Module",
    policies: Policies,
    rounds: int = 3,
    *,
    inputs: Mapping[str, Any] | None = None,
    **options: Any,
) -> Sweep:
    """Runs a chunk or a WASI command `rounds` times under each policy. No run has another's code, feedback or worker.

    A policy is a `TierPolicy` or an engine's name, and a mapping gives each a label. The options are those of `VM`,
    or for a module `limits` and those of `Wasi`. Output is dropped by default.
    """
    if "engine" in options:
        raise TypeError("sweep takes its engines from policies, so it takes no engine")
    if module := _as_module(code):
        if inputs is not None:
            raise TypeError("a WebAssembly module takes no inputs")
        return sweep_runs(module.name, functools.partial(_command, module, options), policies, rounds)
    program = as_program(code)  # type: ignore[arg-type]

    def new_subject(engine: Engine) -> Subject:
        vm = VM(inputs, engine=engine, **{"stdout": Discard(), **options})
        return script_subject(vm, functools.partial(run_to_end, vm, cold_copy(program)))

    return sweep_runs(program.name, new_subject, policies, rounds)
