"""The environment as a project's node sees it: the variables of its `env_file`, with the real ones on top.

No message here quotes a line or a value, which may be a password.
"""

from __future__ import annotations

import io
import os
import re
import sys
from pathlib import Path
from typing import Any

from rota_protocol.errors import Refused
from rota_protocol.system.home import PathLike

_MOST_BYTES = 2**20
_NAME = re.compile(r"[\w.-]+")


def read(config_path: PathLike | None) -> dict[str, str]:
    """Raises Refused if the config, or the env file that it names, cannot be read. The config need not exist."""
    env_file = None if config_path is None else find_env_file(config_path)
    return (read_env_file(env_file) if env_file else {}) | dict(os.environ)


def find_env_file(config_path: PathLike) -> Path | None:
    import tomllib

    path = Path(config_path)
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        return resolve(table["env_file"], str(path.parent)) if "env_file" in table else None
    except FileNotFoundError:
        return None
    except OSError as error:
        raise Refused(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError, Refused) as error:
        raise Refused(f"{path}: {error}") from None


def resolve(env_file: Any, folder: str) -> Path:
    if not isinstance(env_file, str) or not env_file or "\0" in env_file:
        raise Refused('env_file must be the path of a file, such as ".env"')
    return Path(folder, os.path.expanduser(env_file))


def read_env_file(path: Path) -> dict[str, str]:
    """The variables that the file adds to the real environment."""
    from dotenv.main import resolve_variables
    from dotenv.parser import parse_stream

    pairs = []
    for binding in parse_stream(io.StringIO(_read_text(path), newline=None)):
        if binding.error or not (binding.key is None or _NAME.fullmatch(binding.key)):
            text = binding.original.string
            line = binding.original.line + text.count("\n", 0, len(text) - len(text.lstrip()))
            raise Refused(
                f"env_file {path}: line {line} is not NAME=VALUE, or has a quote that is not closed"
            )
        if binding.key is not None:
            pairs.append((binding.key, binding.value))
    resolved = resolve_variables(pairs, override=False)
    added = {name: value for name, value in resolved.items() if value is not None and name not in os.environ}
    for name, value in added.items():
        try:
            f"{name}={value}".encode(sys.getfilesystemencoding())
        except UnicodeEncodeError:
            raise Refused(f"env_file {path}: this locale cannot encode {name}; use a UTF-8 one") from None
    if added.get("ROTA_HOME"):
        raise Refused(
            f"env_file {path} cannot set ROTA_HOME, as clients look for the home without reading it; "
            "set that in the real environment"
        )
    return added


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
        if len(data) > _MOST_BYTES:
            raise Refused(f"env_file {path} is larger than 1 MiB")
        if b"\0" not in data:
            return data.decode("utf-8-sig")
    except OSError as error:
        raise Refused(f"cannot read env_file {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        pass
    raise Refused(f"env_file {path} is not UTF-8 text; save it as UTF-8")
