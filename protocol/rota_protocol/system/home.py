"""Finding a node's home, and the names of what lies in it."""

from __future__ import annotations

import fcntl
import os
import re
import stat
from pathlib import Path

from rota_protocol.errors import Refused

CONFIG_NAME = "rota.toml"
PathLike = str | os.PathLike[str]

_MAX_SOCKET_PATH_BYTES = 103
# A Path keeps only one of a URL's two slashes.
_URL = re.compile(r"\s*([\w+]+://|(postgres(ql)?(\+\w+)?|https?|rediss?|amqps?):/)", re.IGNORECASE)


class Home:
    def __init__(self, path: PathLike) -> None:
        refuse_url(path)
        self.path = Path(path).expanduser().resolve()
        self.store = self.path / "rota.db"
        # It exists while the home's node uses PostgreSQL, and `store` is only left over.
        self.store_is_unused = self.path / "rota.db.unused"
        self.lock = self.path / "lock"
        self.socket = self.path / "rota.sock"
        self.control = self.path / "control.sock"
        self.job_table_socket = self.path / "job_table.sock"
        self.job_table_receipts = self.path / "job_table.db"
        self.work = self.path / "work"
        self.logs = self.path / "logs"
        # What `rota service stop` and `scale` have set.
        self.service_overrides = self.path / "services.json"
        # A file that takes up disk space, and is deleted when the disk is full so that the node can go on.
        self.reserve = self.path / "reserve"
        # Holds only the node's own `rota` command, for programs' PATH.
        self.bin = self.path / "bin"

    @classmethod
    def find(cls, given: PathLike | None = None, config: Path | None = None) -> Home:
        if chosen := given or os.environ.get("ROTA_HOME"):
            return cls(chosen)
        config = config or find_config()
        return cls((config.parent if config else working_folder()) / ".rota")

    def is_held(self) -> bool:
        """Whether a node is running here."""
        try:
            with self.lock.open("rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def uses_sqlite(self) -> bool:
        """Whether the node that last started here did."""
        return os.path.exists(self.store) and not os.path.exists(self.store_is_unused)

    def journal(self, worker: str) -> Path:
        return self.work / f"{worker}.journal"

    def spool(self, worker: str, seq: int) -> Path:
        return self.work / f"{worker}.{seq}.out"


def refuse_url(path: PathLike | None, what: str = "home") -> None:
    """The message leaves the URL out, as it may hold a password."""
    if path is not None and _URL.match(str(path)):
        raise Refused(f"{what} is a path on this machine, not a URL; give a URL as url=, --url or ROTA_URL")


def no_node_advice(home: str, variables: str = "ROTA_HOME or ROTA_URL") -> str:
    """If no node has ever run in `home`, the caller may well be in the wrong folder."""
    elsewhere = f", or if it runs elsewhere, go to its folder or set {variables}"
    return f"start one with `rota serve`{'' if os.path.exists(home) else elsewhere}"


def is_still_at(path: Path, opened: os.stat_result) -> bool:
    """False only if the file is known to be gone or replaced."""
    try:
        return os.path.samestat(path.stat(), opened)
    except OSError as error:
        return not isinstance(error, FileNotFoundError | NotADirectoryError)


def current_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise Refused("the working folder has been deleted; change to another, or set ROTA_HOME") from None


def working_folder() -> Path:
    """The working folder as the shell names it, with symlinks unresolved, so that a deploy may repoint one."""
    real = current_folder()
    logical = Path(os.environ.get("PWD", "."))
    if logical.is_absolute() and ".." not in logical.parts and os.path.realpath(logical) == real:
        return logical
    return Path(real)


def find_config() -> Path | None:
    start = working_folder()
    for folder in (start, *start.parents):
        candidate = folder / CONFIG_NAME
        if os.path.isfile(candidate):
            # Anyone can leave a file in /tmp, and a config runs commands.
            is_untrusted = folder.stat().st_mode & stat.S_IWOTH and candidate.stat().st_uid not in (
                0,
                os.geteuid(),
            )
            if folder == start or not is_untrusted:
                return candidate
    return None


def find_socket(home: PathLike | None = None) -> Path:
    if home is None and (shared := os.environ.get("ROTA_SOCKET")):
        return Path(shared).absolute()
    return Home.find(home).socket


def reachable(socket_path: Path) -> str:
    """A name for the socket that fits the kernel's limit: for a deep folder, one through a symlink."""
    if len(os.fsencode(socket_path)) <= _MAX_SOCKET_PATH_BYTES:
        return str(socket_path)
    import hashlib

    symlinks = Path(f"/tmp/rota-{os.geteuid()}")
    symlinks.mkdir(mode=0o700, exist_ok=True)
    status = symlinks.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise Refused(f"{symlinks} is needed to reach a socket in a deep folder, and is not private to you")
    symlink = symlinks / hashlib.sha256(os.fsencode(socket_path.parent)).hexdigest()[:24]
    try:
        symlink.symlink_to(socket_path.parent)
    except FileExistsError:
        # Programs that clean /tmp delete by age, so the symlink is kept recent.
        os.utime(symlink, follow_symlinks=False)
    return str(symlink / socket_path.name)
