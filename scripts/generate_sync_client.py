"""Writes the blocking client from the asyncio client. With --check, fails if it is out of date instead."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CLIENT = ROOT / "protocol" / "rota_protocol" / "client"

HEADER = '''\
# Generated from aio.py by `make generate`. Do not edit.
"""The blocking client, and its handles on runs, jobs and groups."""
'''
# These apply to strings as well as code, so that docstrings and messages name the blocking classes.
REPLACEMENTS = {
    r'\A"""(?s:.*?)"""\n': HEADER,
    r"\basync (def|with|for)\b": r"\1",
    r"\bawait ": "",
    r"\bAsync(?=[A-Z])": "",
    r"(?<=\w)_async\b": "",
    r"\b__a(enter|exit)__\b": r"__\1__",
}


def to_blocking(source: str) -> str:
    for pattern, replacement in REPLACEMENTS.items():
        source = re.sub(pattern, replacement, source)
    # The lines are now shorter, so ruff may wrap them differently.
    command = [sys.executable, "-m", "ruff", "format", "--stdin-filename", str(CLIENT / "sync.py")]
    return subprocess.run(command, input=source, stdout=subprocess.PIPE, text=True, check=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    check_only = parser.parse_args().check
    target = CLIENT / "sync.py"
    generated = to_blocking((CLIENT / "aio.py").read_text())
    if not check_only:
        target.write_text(generated)
    elif target.read_text() != generated:
        sys.exit(f"{target.relative_to(ROOT)} is out of date; edit aio.py only, and run `make generate`")


if __name__ == "__main__":
    main()
