from django.contrib.auth.views import LoginView
from django.urls import include, path

from shop import views

urlpatterns = [
    path("", views.orders, name="orders"),
    path("orders/<int:order_id>/cancel", views.cancel, name="cancel"),
    path("login", LoginView.as_view(template_name="login.html", next_page="rota:dashboard"), name="login"),
    path("rota/", include("rota.django.urls")),
]
