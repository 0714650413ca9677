"""Real installations of Rota, each in a venv of its own: copies of this one, edited copies, and 0.1.0."""

import compileall
import importlib.util
import io
import shutil
import subprocess
import tarfile
import venv
from pathlib import Path

import pytest

from support.paths import ROOT

FIRST_RELEASE = "d11afd9"
_PACKAGES = ("rota", "protocol/rota_protocol", "workers/rota_workers", "supervisor/rota_supervisor")


class Release:
    def __init__(self, folder, source=ROOT):
        self.folder = folder
        self.python = folder / "bin/python"
        self.script = folder / "bin/rota"
        venv.create(folder, symlinks=True)
        (self.packages,) = folder.glob("lib/python*/site-packages")
        # The libraries are those that run the tests, and come after this Rota on the path.
        (self.packages / "libraries.pth").write_text(str(Path(pytest.__file__).parents[1]))
        self.script.write_text(f"#!{self.python}\nfrom rota.cli import main\nmain()\n")
        self.script.chmod(0o755)
        self.install(source)

    def install(self, source):
        for package in _PACKAGES:
            shutil.rmtree(self.packages / Path(package).name, ignore_errors=True)
            shutil.copytree(source / package, self.packages / Path(package).name)
        # Where Python may write no bytecode, every process would otherwise compile all that it imports.
        compileall.compile_dir(self.packages, quiet=2)
        return self

    def edit(self, file, old, new):
        path = self.packages / file
        text = path.read_text()
        assert old in text, f"{file} no longer has {old!r}"
        path.write_text(text.replace(old, new, 1))
        Path(importlib.util.cache_from_source(path)).unlink(missing_ok=True)
        return self

    def become_newer(self):
        """A new release number, config key, message in each direction, stored field, column and journal format."""
        edits = {
            "rota_protocol/version.py": [('RELEASE = "', 'RELEASE = "9')],
            "rota_protocol/messages/work.py": [
                ("    stop: Stop = Stop.NONE\n", "    stop: Stop = Stop.NONE\n    more: int = 7\n")
            ],
            "rota_protocol/journal/layout.py": [
                ("\nFORMAT = ", "\nFORMAT = 1 + "),
                ("\nHEADER_WORDS = ", "\nHEADER_WORDS = 3 + "),
                ("\nLANE_WORDS = ", "\nLANE_WORDS = 2 + "),
            ],
            "rota_supervisor/config/settings.py": [
                ("    keep_size: int", '    colour: str = "none"\n    keep_size: int')
            ],
            "rota_supervisor/messages.py": [
                ("class WorkerUp(", "class Novelty(Struct, tag=True):\n    pass\n\n\nclass WorkerUp(")
            ],
            "rota_supervisor/scheduler/heartbeat.py": [
                (" LeaseEnd,", " LeaseEnd, Novelty,"),
                (
                    "self._link.send(Alive(lease))",
                    "self._link.send(Novelty()), self._link.send(Alive(lease))",
                ),
            ],
            "rota_supervisor/tree/supervisor.py": [
                (
                    "        look_at = 0.0\n",
                    "        look_at = self._scheduler.send(messages.Novelty()) or 0.0\n",
                ),
            ],
            "rota_supervisor/store/job_records.py": [
                ("    terminating: bool = False\n", "    terminating: bool = False\n    colour: str = ''\n"),
                (
                    "    retry_of: int | None = None\n",
                    "    retry_of: int | None = None\n    colour: str = ''\n",
                ),
            ],
            "rota_supervisor/core/jobs/recurrence.py": [
                (
                    "        jobs.save_state(name, state)",
                    "        for record in (state, *state.occurrences):\n"
                    "            record.colour = context.config.colour\n"
                    "        jobs.save_state(name, state)",
                )
            ],
            "rota_supervisor/store/sqlite/file/schema.py": [
                ("\n]\n", "\n    Migration(1, 'alter table job_states add column colour text'),\n]\n")
            ],
        }
        for file, changes in edits.items():
            for old, new in changes:
                self.edit(file, old, new)
        return self


def first_release_source(folder):
    archive = subprocess.run(["git", "archive", FIRST_RELEASE], cwd=ROOT, capture_output=True, check=False)
    if archive.returncode:
        pytest.skip("this checkout lacks the commit of 0.1.0")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder


def point(link, target):
    draft = link.with_name("next")
    draft.symlink_to(target)
    draft.replace(link)
