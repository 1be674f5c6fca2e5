"""The REPL."""

import contextlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Final

import click
import platformdirs

import emberc
from emberjit import VM, CompileError, EmberError, Program, ScriptError
from emberjit.cli.parameters import OWN_LIMITS
from emberjit.cli.projects import Project
from emberjit.cli.run import random_seed

_CHUNK_NAME: Final = "stdin"
_PRINTER: Final = Path(__file__).with_name("show.ember")
"""Values are printed inside the VM, so that they look as they do to a script."""

ReadLine = Callable[[str], bytes]
"""Shows a prompt and gives a line without its end, or raises EOFError."""


def interact(project: Project) -> None:
    """Reads, runs and prints chunks until the input ends."""
    vm = project.new_vm(None, limits=OWN_LIMITS, seed=random_seed())
    printer = emberc.compile(_PRINTER.read_bytes(), "(repl)")
    run_and_print = vm.run(printer)
    at_terminal = sys.stdin.isatty() and sys.stdout.isatty()
    read_line = _terminal(vm) if at_terminal else _read_piped_line
    with contextlib.suppress(EOFError):
        while True:
            try:
                vm.run_main(run_and_print, (_read_chunk(read_line),))
            except EmberError as error:
                if isinstance(error, ScriptError):
                    error.frames = [frame for frame in error.frames if frame.file != printer.name]
                click.echo(error, err=True)
            except KeyboardInterrupt:
                click.echo("interrupted", err=True)
    vm.close()


def _read_chunk(read_line: ReadLine) -> Program:
    """Reads lines until they make a whole chunk, and compiles it."""
    source = read_line("> ")
    while True:
        try:
            return _compile(source)
        except CompileError as error:
            if not error.incomplete:
                raise
            try:
                source += b"\n" + read_line(">> ")
            except EOFError:
                raise error from None


def _compile(source: bytes) -> Program:
    """Compiles input as an expression if it is one, and otherwise as statements."""
    try:
        return _compile_expression(source)
    except CompileError as as_expression:
        try:
            return emberc.compile(source, _CHUNK_NAME)
        except CompileError as as_statements:
            if as_expression.incomplete and not as_statements.incomplete:
                raise as_expression from None
            raise


def _compile_expression(source: bytes) -> Program:
    """Compiles input after `return`, but keeps the line as it was typed for errors to show."""
    program = emberc.compile(b"return " + source, _CHUNK_NAME)
    return Program(program.name, source, program.code, program.lines, program.pool, program.functions)


def _read_piped_line(prompt: str) -> bytes:
    line = sys.stdin.buffer.readline()
    if not line:
        raise EOFError
    return line.rstrip(b"\r\n")


def _terminal(vm: VM) -> ReadLine:
    """Sets up line editing, with history and completion of globals."""
    # These take longer to import than the rest of the command does to start.
    from prompt_toolkit import PromptSession
    from prompt_toolkit.completion import WordCompleter
    from prompt_toolkit.history import FileHistory, History, InMemoryHistory
    from prompt_toolkit.shortcuts import CompleteStyle

    history: History
    try:
        path = platformdirs.user_state_path("emberjit", ensure_exists=True) / "history"
        path.touch(mode=0o600)
        history = FileHistory(path)
    except OSError as error:
        click.echo(f"History is not kept: {error}", err=True)
        history = InMemoryHistory()
    session = PromptSession[str](
        history=history,
        completer=WordCompleter(lambda: sorted(vm.globals)),
        complete_while_typing=False,
        complete_style=CompleteStyle.READLINE_LIKE,
    )
    click.echo("emberjit, Lua 5.4. Ctrl-C stops what is running, and Ctrl-D leaves.")
    return lambda prompt: os.fsencode(session.prompt(prompt))
