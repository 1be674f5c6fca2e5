"""`--root` and `--path`: which files a script may read, and where `require` looks for them."""

import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Final, NamedTuple

import click

from emberjit.cli.standalone import StandaloneVM
from emberjit.stdlib.system import Folder

_MODULE_FILES: Final = ("?.lua", "?.ember", "?/init.lua")


class Project(NamedTuple):
    """The values of `--root` and `--path`."""

    root: Path | None = None
    paths: tuple[str, ...] = ()

    def new_vm(self, script: str | None, arguments: Sequence[str] = (), **options: Any) -> StandaloneVM:
        """Returns a VM for one of the project's scripts. The options are those of `VM`."""
        folder = Path(script or "").parent
        return StandaloneVM(script, arguments, folder, self.root, self._templates(folder), **options)

    def modules(self) -> Mapping[str, Path] | None:
        """Returns the project's modules, for scripts in the sandbox. Without either option there are none."""
        if not any(self):
            return None
        return _Modules(Folder(Path(), self.root), [*self._templates(Path()), *_MODULE_FILES])

    def refuse_for_modules(self) -> None:
        if any(self):
            raise click.UsageError("--root and --path apply only to Lua. Give WebAssembly its files with --dir.")

    def _templates(self, folder: Path) -> list[str]:
        """Returns the entries of `package.path` that `--path` stands for. The root is `folder` unless one is given."""
        root = (self.root or folder).resolve()
        templates = []
        for path in self.paths:
            searched = os.path.dirname(path.partition("?")[0]) if "?" in path else path
            if not Path(os.path.realpath(root / searched)).is_relative_to(root):
                problem = f"{path} is outside {root}. Name a folder that holds it with --root."
                raise click.BadParameter(problem, param_hint="'--path'")
            if not os.path.isdir(root / searched):
                problem = f"there is no folder {searched} in {root}. Paths start from the root: see --root."
                raise click.BadParameter(problem, param_hint="'--path'")
            templates += [path] if "?" in path else [os.path.join(path, each) for each in _MODULE_FILES]
        return templates


class _Modules(Mapping[str, Path]):
    """Finds each module's file when it is asked for. It lists only those that have been."""

    def __init__(self, folder: Folder, templates: Sequence[str]) -> None:
        self._folder = folder
        self._templates = templates
        self._found: dict[str, Path] = {}

    def __getitem__(self, name: str) -> Path:
        for template in self._templates:
            if path := self._folder.file_named(os.fsencode(template.replace("?", name.replace(".", "/")))):
                return self._found.setdefault(name, Path(os.path.relpath(os.fsdecode(path))))
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._found)

    def __len__(self) -> int:
        return len(self._found)

    def __bool__(self) -> bool:
        return True


def project_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Gives a command `--root` and `--path`, which it receives together as `project`."""

    @click.option(
        "--root",
        type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
        metavar="FOLDER",
        help="Let a script read within this folder, in place of its own.",
    )
    @click.option(
        "--path",
        "search_paths",
        metavar="FOLDER",
        multiple=True,
        help="Let require search this folder of the root, or a template such as src/?.lua. It may be repeated.",
    )
    @functools.wraps(command)
    def collecting(root: Path | None, search_paths: tuple[str, ...], **others: Any) -> Any:
        paths = tuple(path for each in search_paths for path in each.split(";") if path)
        return command(project=Project(root, paths), **others)

    return collecting
