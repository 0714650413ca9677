"""The view that admits staff, and passes their requests to Rota's ASGI app."""

from __future__ import annotations

from django.conf import global_settings, settings
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.urls import NoReverseMatch, reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_protect

from rota_supervisor.config.settings import DASHBOARD_PAGES


@transaction.non_atomic_requests
@never_cache
@csrf_protect
def dashboard(request: HttpRequest, rota_path: str = "", **_: object) -> HttpResponse:
    """It is no coroutine, so under ASGI Django gives it a thread, where sessions and imports may block."""
    route = "/" + rota_path.removeprefix("/")
    if request.user.is_active and getattr(request.user, "is_staff", False):
        from rota.django.asgi_call import respond  # only processes that serve the dashboard import FastAPI

        return respond(request, request.path.removesuffix(rota_path).removesuffix("/"), route)
    if route != "/" and not route.startswith(f"{DASHBOARD_PAGES}/"):
        return JsonResponse({"error": "sign in as a member of staff", "maybe_stored": False}, status=403)
    if request.user.is_authenticated:
        raise PermissionDenied("the dashboard is for staff")
    from django.contrib.auth.views import redirect_to_login  # this imports models

    return redirect_to_login(request.get_full_path(), _login_url())


def _login_url() -> str | None:
    """Most projects that have not set LOGIN_URL have no page there, and their staff sign in to the admin."""
    try:
        return reverse("admin:login") if settings.LOGIN_URL == global_settings.LOGIN_URL else None
    except NoReverseMatch:
        return None
