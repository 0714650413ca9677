"""Where a Django project is, and what its `ROTA` setting says."""

from __future__ import annotations

import functools
import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from rota_protocol.errors import suggest
from rota_protocol.system.home import refuse_url

# What manage.py has added to `sys.path`, relative to the project's folder. Workers do not run manage.py.
SEARCH_PATH_VARIABLE = "ROTA_DJANGO_PATH"


class Settings(NamedTuple):
    home: Path | None
    url: str | None
    token: str | None
    imports: list[str]


def read_settings() -> Settings:
    given = getattr(settings, "ROTA", {})
    if not isinstance(given, dict):
        raise ImproperlyConfigured(f"ROTA must be a dict, not {type(given).__qualname__}")
    for key, value in given.items():
        if key not in Settings._fields:
            word = "url" if re.search("database|broker|url", str(key).lower()) else str(key).lower()
            raise ImproperlyConfigured(f"ROTA has no key {key!r}{suggest(word, Settings._fields)}")
        if key == "imports":
            if not isinstance(value, list | tuple) or not all(isinstance(name, str) for name in value):
                raise ImproperlyConfigured("ROTA['imports'] must be a list of modules' names")
        elif not isinstance(value, str | None) and not (key == "home" and isinstance(value, os.PathLike)):
            raise ImproperlyConfigured(f"ROTA[{key!r}] must be text, not {type(value).__qualname__}")
    refuse_url(given.get("home"), "ROTA['home']")
    return Settings(
        folder() / os.path.expanduser(given["home"]) if given.get("home") else None,
        given.get("url") or None,
        given.get("token") or None,
        list(given.get("imports", ())),
    )


@functools.cache
def folder() -> Path:
    """The folder of manage.py. It is found from the settings' file, which every process of the project has."""
    name = settings.SETTINGS_MODULE or ""
    file = getattr(sys.modules.get(name), "__file__", None)
    if file is None:
        return Path(getattr(settings, "BASE_DIR", ".")).absolute()
    path = Path(file).absolute()
    # Anyone can leave a file in /tmp, and a rota.toml beside it runs commands.
    trusted_owners = (0, os.geteuid(), path.stat().st_uid)
    for parent in path.parents:
        script = parent / "manage.py"
        if os.path.isfile(script) and script.stat().st_uid in trusted_owners:
            return parent
    return path.parents[name.count(".") + (path.stem == "__init__")]


def is_installed(path: Path) -> bool:
    """Whether it belongs to a package that pip or the system has installed."""
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
