import os
import sys
from pathlib import Path

from django.core.management import execute_from_command_line

sys.path.append(str(Path(__file__).resolve().parent / "libs"))
os.environ.setdefault("DJANGO_SETTINGS_MODULE", "conf.settings")
execute_from_command_line(sys.argv)
