from django.contrib.auth.models import User
from django.core.management import BaseCommand, call_command


class Command(BaseCommand):
    def handle(self, **options):
        call_command("migrate", run_syncdb=True)
        for name in ("staff", "leaver", "demoted", "browser"):
            User.objects.create_user(name, password="secret", is_staff=True)
