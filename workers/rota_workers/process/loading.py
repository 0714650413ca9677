"""Importing the user's code from the project's folder."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import sys
from importlib import machinery, util
from types import CodeType
from typing import Any

from rota_protocol.errors import Refused
from rota_workers.api.app import App


class _FreshLoader(machinery.SourceFileLoader):
    """Ignores bytecode as new as its source. Python compares whole seconds, and can miss a quick edit."""

    def get_code(self, fullname: str) -> CodeType | None:
        cached = util.cache_from_source(self.path)
        with contextlib.suppress(OSError):
            if os.stat(cached).st_mtime < os.stat(self.path).st_ctime + 1:
                code = self.source_to_code(self.get_data(self.path), self.path)
                with contextlib.suppress(OSError):
                    os.unlink(cached)
                return code
        return super().get_code(fullname)


def enter_project(folder: str) -> None:
    find_in = machinery.FileFinder.path_hook(
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (_FreshLoader, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    )

    def project_hook(path: str) -> Any:
        if not (path + os.sep).startswith(os.path.join(folder, "")) or "site-packages" in path:
            raise ImportError
        return find_in(path)

    os.chdir(folder)
    sys.path.insert(0, folder)
    sys.path_hooks.insert(0, project_hook)
    sys.path_importer_cache.pop(folder, None)


def import_name(reference: str) -> Any:
    module, _, attribute = reference.partition(":")
    return functools.reduce(getattr, attribute.split("."), importlib.import_module(module))


def load_app(reference: str | None) -> App:
    if reference is None:
        return App()
    module, _, attribute = reference.partition(":")
    app = import_name(f"{module.removesuffix('.py').replace('/', '.')}:{attribute or 'app'}")
    if not isinstance(app, App):
        raise Refused(f"{reference} is a {type(app).__qualname__}, not a rota.App")
    return app
