"""The timeline of a page: one run at full speed, with its compilations."""

import contextlib

from emberjit.errors import ScriptError
from emberjit.lab.explore.page import Span, Timeline
from emberjit.lab.timing import Subject, timed_run


def timeline(subject: Subject, file: str, engine: str) -> Timeline:
    """Times a run, even one that fails. Only the compilations of `file` have lines that can be selected."""

    def run() -> None:
        with contextlib.suppress(ScriptError):
            subject.run()

    timed = timed_run(subject._replace(run=run))
    compilations = [
        Span(
            f"{'loop in ' * each.is_loop}{each.function}",
            each.line if each.file == file else 0,
            each.started - timed.started,
            each.seconds,
            each.installed - timed.started,
            each.installed_fuel,
        )
        for each in timed.tiering.compilations
        if each.started >= timed.started
    ]
    return Timeline(engine, timed.progress, compilations)
