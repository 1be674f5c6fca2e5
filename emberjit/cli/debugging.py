"""The debugger of `emberjit debug`. It is apart from the command, so that the others need not import the lab."""

from collections.abc import Mapping, Sequence
from typing import Any

from emberjit.cli.failures import status_of
from emberjit.cli.files import script_file
from emberjit.cli.projects import Project
from emberjit.cli.standalone import drop_runner_frame, suggest_options
from emberjit.errors import LimitExceeded
from emberjit.lab.debugging import Debugger
from emberjit.runtime.loading.code import Code
from emberjit.vm import VM


class StandaloneDebugger(Debugger):
    """Debugs a script in the VM of `emberjit run`."""

    _has_closed = False

    def __init__(self, project: Project, script: str, arguments: Sequence[str], **options: Any) -> None:
        self._project = project
        self._script = script
        self._arguments = arguments
        super().__init__(script_file(script), **options)

    def _new_vm(self, inputs: Mapping[str, Any] | None, **options: Any) -> VM:
        self._vm = self._project.new_vm(self._script, self._arguments, **options)
        return self._vm

    def _start(self, vm: VM, main: Code) -> None:
        self._vm.start_main(main, self._arguments)

    def _forward(self, deepest: int) -> bool:
        """Also gives the script the end that `emberjit run` would: an exit status, and its last finalizers."""
        try:
            super()._forward(deepest)
            if self.error:
                drop_runner_frame(self.error)
                suggest_options(self.error)
            if self.ended and not self._has_closed:
                self.exit_status = status_of(self.error) if self.error else 0
                if not isinstance(self.error, LimitExceeded):
                    self._vm.close()
        except SystemExit as end:
            self.exit_status = int(end.code or 0)
        self._has_closed |= self.ended
        return not self.ended
