"""Finding the project's jobs and tasks, as Django starts."""

from __future__ import annotations

import importlib
import logging
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import django
from django.apps import AppConfig, apps
from django.utils.module_loading import module_has_submodule

from rota.django import project

log = logging.getLogger("rota.django")


class RotaConfig(AppConfig):
    name = "rota.django"
    label = "rota"
    verbose_name = "Rota"

    def ready(self) -> None:
        project.folder()  # a test that overrides a setting also hides the settings' file
        modules = [*_modules_of_apps(), *map(importlib.import_module, project.read_settings().imports)]
        if django.VERSION >= (6, 0):
            from rota.django.backend import register_tasks_in

            register_tasks_in(modules)


def _modules_of_apps() -> Iterator[ModuleType]:
    for config in apps.get_app_configs():
        for name in ("jobs", "tasks"):
            if config.module and module_has_submodule(config.module, name):
                try:
                    yield importlib.import_module(f"{config.name}.{name}")
                except ModuleNotFoundError as error:
                    # Many libraries have a tasks.py for those of their users who have Celery.
                    if not project.is_installed(Path(config.path)):
                        raise
                    log.info("%s.%s is left out, as it needs %s", config.name, name, error.name)
