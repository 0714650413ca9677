"""It is on the path only because manage.py says so, and no app's module."""

from rota.django import app


@app.job
def extra():
    return "found"
