import os

from django.contrib import admin
from django.http import HttpResponse, JsonResponse
from django.urls import include, path
from notes.jobs import read
from notes.models import Note

from rota.django import client


def add(request, text):
    read.submit_on_commit(Note.objects.create(text=text).id)
    if text == "doomed":
        raise ValueError("the request fails, so its transaction is rolled back")
    return HttpResponse()


def echo(request, value):
    return JsonResponse({"pid": os.getpid(), "value": client().submit("echo", [value]).result()})


urlpatterns = [
    path("admin/", admin.site.urls),
    path("add/<text>", add),
    path("echo/<int:value>", echo),
    path("ops/rota/", include("rota.django.urls")),
    path("<slug:tenant>/größe/", include("rota.django.urls", namespace="tenant")),
]
