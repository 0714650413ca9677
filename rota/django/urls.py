"""The dashboard, for `include("rota.django.urls")`."""

from django.urls import path

from rota.django.dashboard import dashboard

app_name = "rota"
urlpatterns = [path("", dashboard, name="dashboard"), path("<path:rota_path>", dashboard)]
