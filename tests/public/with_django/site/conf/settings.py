import os
from pathlib import Path
from urllib.parse import urlsplit

import django

SECRET_KEY = "for tests"
ALLOWED_HOSTS = ["127.0.0.1"]
ROOT_URLCONF = "conf.urls"
TIME_ZONE = "Asia/Tokyo"
STATIC_URL = "/static/"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
CONTRIB = ["admin", "auth", "contenttypes", "sessions", "messages"]
INSTALLED_APPS = ["rota.django", "notes", *(f"django.contrib.{name}" for name in CONTRIB)]
MIGRATION_MODULES = dict.fromkeys(CONTRIB)
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
PROCESSORS = [
    "django.template.context_processors.request",
    "django.contrib.auth.context_processors.auth",
    "django.contrib.messages.context_processors.messages",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {"context_processors": PROCESSORS},
    }
]
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"stderr": {"class": "logging.StreamHandler", "level": "ERROR"}},
    "root": {"handlers": ["stderr"]},
}
ROTA = {"imports": ["extra_jobs"]}

if url := os.environ.get("SITE_POSTGRES"):
    parts = urlsplit(url)
    server = {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres", "USER": parts.username}
    server |= {"PASSWORD": parts.password, "HOST": parts.hostname, "PORT": parts.port}
    mirror = server | {"TEST": {"MIRROR": "default"}}
    DATABASES = {
        "default": server | {"CONN_MAX_AGE": 600, "ATOMIC_REQUESTS": True},
        "unkept": mirror | {"OPTIONS": {"application_name": "unkept"}},
        "pooled": mirror | {"OPTIONS": {"pool": {"min_size": 1, "max_size": 1, "timeout": 20}}},
    }
else:
    DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": Path(__file__).with_name("db")}}

if django.VERSION >= (6, 0):
    INSTALLED_APPS.append("errands")
    TASKS = {
        "default": {"BACKEND": "rota.django.Backend", "QUEUES": ["default", "mail", "bulk"]},
        "inline": {"BACKEND": "django.tasks.backends.immediate.ImmediateBackend"},
    }
