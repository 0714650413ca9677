import secrets
import signal
import subprocess
import sys

from django.contrib.auth.models import User
from django.core.management import BaseCommand, call_command


class Command(BaseCommand):
    help = "Makes the tables and a staff user, and runs `rota serve` and `runserver` until Ctrl-C."

    def add_arguments(self, parser):
        parser.add_argument("port", nargs="?", type=int, default=8000)

    def handle(self, port, **options):
        call_command("migrate", run_syncdb=True, verbosity=0)
        staff, _ = User.objects.get_or_create(username="staff", is_staff=True)
        staff.set_password(password := secrets.token_urlsafe(9))
        staff.save()
        print(
            f"The shop: http://127.0.0.1:{port}/  The dashboard's user: staff, password: {password}",
            flush=True,
        )

        signal.signal(signal.SIGTERM, signal.default_int_handler)
        # In a session of its own the node gets one signal, and drains. A second would end its jobs.
        with subprocess.Popen([sys.executable, sys.argv[0], "rota", "serve"], start_new_session=True) as node:
            try:
                call_command("runserver", f"127.0.0.1:{port}", use_reloader=False)
            finally:
                node.terminate()
