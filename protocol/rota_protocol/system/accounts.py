"""The account under which a program is to run."""

from __future__ import annotations

import functools
import os
import pwd
from typing import Any, NamedTuple

from rota_protocol.errors import Refused


class Account(NamedTuple):
    name: str
    uid: int
    gid: int
    groups: list[int]
    home: str

    @property
    def environment(self) -> dict[str, str]:
        return {"HOME": self.home, "USER": self.name, "LOGNAME": self.name}

    @property
    def spawn_options(self) -> dict[str, Any]:
        """For `subprocess.Popen`. Our own account needs none, and only root may set even its own groups."""
        if self.uid == os.geteuid():
            return {}
        return {"user": self.uid, "group": self.gid, "extra_groups": self.groups}


@functools.cache
def own_environment() -> dict[str, str]:
    """What a login would set. Init systems and containers often leave some of it out."""
    try:
        entry = pwd.getpwuid(os.geteuid())
    except KeyError:  # a container may run under an id that has no name
        return {}
    return Account(entry.pw_name, entry.pw_uid, entry.pw_gid, [], entry.pw_dir).environment


def find_account(name: str) -> Account:
    """Raises Refused if there is no such user, or this process could not start a program as that user."""
    try:
        entry = pwd.getpwnam(name)
    except (KeyError, ValueError):
        raise Refused(f"there is no user {name!r} on this machine") from None
    if os.geteuid() not in (0, entry.pw_uid):
        raise Refused(f"only a node that runs as root can start a program as the user {name!r}")
    groups = os.getgrouplist(entry.pw_name, entry.pw_gid)
    return Account(entry.pw_name, entry.pw_uid, entry.pw_gid, groups, entry.pw_dir)


def working_folder(project_folder: str, cwd: str | None, account: Account | None) -> str:
    """Where a program with this `cwd` runs."""
    return os.path.normpath(os.path.join(project_folder, _with_home(cwd or "", account)))


def _with_home(path: str, account: Account | None) -> str:
    if account is None or path.partition("/")[0] != "~":
        return os.path.expanduser(path)
    # System accounts such as `nobody` name a home that does not exist.
    return "/" if path == "~" and not os.path.isdir(account.home) else account.home + path[1:]
