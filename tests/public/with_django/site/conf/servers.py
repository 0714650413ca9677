import os

from django.core.asgi import get_asgi_application
from django.core.wsgi import get_wsgi_application

from rota.django import client

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "conf.settings")
wsgi, asgi = get_wsgi_application(), get_asgi_application()
# With --preload, gunicorn forks its workers from a process that is connected to the node.
client().status()
