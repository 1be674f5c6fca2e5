"""The VM of `emberjit run`: a script of one's own gets `arg`, the standard streams, and its project's files."""

import errno
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Final

from emberc import Program
from emberjit.errors import ScriptError
from emberjit.runtime.loading.code import Code
from emberjit.runtime.loading.sources import SourceFile
from emberjit.runtime.template import library_code
from emberjit.runtime.values.kinds import PRIVATE_TABLE
from emberjit.runtime.values.live import Function
from emberjit.stdlib.system import Folder, system_services
from emberjit.vm import VM

_WHERE_REQUIRE_LOOKS: Final = "--root FOLDER sets what may be read, and --path FOLDER where in that to look for modules"
_WHERE_FILES_LIE: Final = "a script sees only the files within its own folder, or the one that --root FOLDER names"


def drop_runner_frame(error: ScriptError) -> None:
    """Removes the frame of the library function that called the main chunk."""
    if error.frames and error.frames[-1].file is None:
        del error.frames[-1]


def suggest_options(error: BaseException | None) -> None:
    """Names `--root` and `--path` in the error of a module that was not found, and `--root` in that of a file."""
    if isinstance(error, ScriptError) and "' not found:\n\t" in error.message:
        error.hint = error.hint or _WHERE_REQUIRE_LOOKS
    elif isinstance(error, ScriptError) and not error.hint and os.strerror(errno.ENOENT) in error.message:
        error.hint = _WHERE_FILES_LIE


class StandaloneVM(VM):
    """A VM with what `standalone.ember` adds to the library."""

    def __init__(
        self,
        script: str | None,
        arguments: Sequence[str],
        folder: Path,
        root: Path | None = None,
        templates: Sequence[str] = (),
        **options: Any,
    ) -> None:
        """`script` becomes `arg[0]`. It may read within `root`, or else within its own `folder`.

        `require` tries the `templates` first. The options are those of `VM`.
        """
        limits = options.pop("limits", None)
        super().__init__(**options)
        self._driver.memory.state.has_local_time = True
        self._driver.output.always_flushes = True
        command = ["emberjit", script, *arguments] if script else [None, "emberjit", *arguments]
        self.globals["arg"] = dict(enumerate(command, -1))
        code = library_code(self._driver.memory, "standalone")
        services = system_services(Folder(folder, root))
        own_path = "".join(f"{template};" for template in templates)
        self._run_main, self._close = self._port.call(code, PRIVATE_TABLE, services, own_path)
        # Setting up is not the script's work, so its limits start here.
        self.limits = limits or self.limits

    def run_main(self, chunk: SourceFile | Program | Function, arguments: Sequence[Any]) -> None:
        """Runs a chunk with the arguments as `...`, and drops its results. A `Program` is passed as a function."""
        try:
            self._port.hold(self._compile_and_run, (chunk, *arguments))
        except ScriptError as error:
            drop_runner_frame(error)
            suggest_options(error)
            raise

    def _compile_and_run(self, arguments: Sequence[Any]) -> None:
        driver = self._driver
        driver.begin()
        values = [driver.compile(each) if isinstance(each, SourceFile | Program) else each for each in arguments]
        driver.push_call(self._run_main, values)
        driver.finish()

    def start_main(self, main: Code, arguments: Sequence[Any]) -> None:
        """Readies what `run_main` does as a paused run, in the run that has begun."""
        self._driver.pause_before(self._run_main, (main, *arguments))

    def close(self) -> None:
        """Runs every finalizer that remains, as closing a Lua state does."""
        self._close()
