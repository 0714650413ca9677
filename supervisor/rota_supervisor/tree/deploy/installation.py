"""Which Python and which Rota a node runs, and where the command that started it leads now."""

from __future__ import annotations

import contextlib
import os
import shlex
import sys
import sysconfig

from msgspec import Struct

from rota_protocol.system.home import Home, working_folder


class Installation(Struct, frozen=True):
    """Its symlinks are resolved, so that switching one changes nothing until a reload or a restart."""

    python: str
    search_path: str | None

    @classmethod
    def current(cls) -> Installation:
        return cls(_pinned(sys.executable), None).with_search_path(os.environ.get("PYTHONPATH"), os.getcwd())

    def with_search_path(self, search_path: str | None, folder: str) -> Installation:
        entries = search_path.split(os.pathsep) if search_path else []
        resolved = os.pathsep.join(os.path.realpath(os.path.join(folder, entry)) for entry in entries)
        return Installation(self.python, resolved or None)

    def command(self, module: str) -> list[str]:
        # -P: the project's own modules must not shadow those that Rota imports.
        return [self.python, "-P", "-u", "-m", module]

    def install_command(self, home: Home) -> None:
        """Puts this installation's `rota` where programs find it."""
        script = os.path.join(sysconfig.get_path("scripts"), "rota")
        draft = home.bin / ".rota"
        with contextlib.suppress(OSError):  # a full disk must not keep the node from starting
            home.bin.mkdir(exist_ok=True)
            draft.unlink(missing_ok=True)
            if os.path.exists(script):
                draft.symlink_to(os.path.realpath(script))  # a link works in a home that is mounted noexec
            else:
                draft.write_text(f'#!/bin/sh\nexec {shlex.join(self.command("rota"))} "$@"\n')
                draft.chmod(0o700)
            draft.replace(home.bin / "rota")


class StartCommand(Struct, frozen=True):
    """How the node was started, with its symlinks unresolved."""

    program: list[str]
    arguments: list[str]
    folder: str
    search_path: str | None

    @classmethod
    def of_this_process(cls) -> StartCommand:
        folder = str(working_folder())
        script = os.path.join(folder, sys.argv[0])
        # A script's first line names its Python, which may be another one after a deploy.
        if sys.modules["__main__"].__spec__ is None and os.access(script, os.X_OK):
            program = [script]
        else:
            typed, *options = sys.orig_argv[: len(sys.orig_argv) - len(sys.argv) + 1]
            program = [os.path.join(folder, typed) if os.sep in typed else sys.executable, *options]
        return cls(program, sys.argv[1:], folder, os.environ.get("PYTHONPATH"))

    def destination(self) -> str:
        """The script or the Python that it would run now."""
        return os.path.realpath(self.program[0]) if len(self.program) == 1 else _pinned(self.program[0])

    def existing_folder(self) -> str:
        return self.folder if os.path.isdir(self.folder) else "/"


def with_search_path(environment: dict[str, str], search_path: str | None) -> dict[str, str]:
    others = {name: value for name, value in environment.items() if name != "PYTHONPATH"}
    return others | {"PYTHONPATH": search_path} if search_path else others


def _pinned(python: str) -> str:
    """Resolves the symlinks of the folder only.

    A venv's `python` is itself a symlink, and resolving it would leave the venv.
    """
    return os.path.join(os.path.realpath(os.path.dirname(python)), os.path.basename(python))
