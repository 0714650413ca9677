import contextlib
import re
import shutil
import subprocess
import sys

import httpx
import pytest

from support.django_sites import browse
from support.nodes import TIMEOUT_S, until
from support.paths import ROOT
from support.postgres import free_port


@pytest.fixture
def manage(project):
    left_by_use = shutil.ignore_patterns(".rota", "shop.sqlite3*")
    shutil.copytree(ROOT / "examples/shop", project.folder, ignore=left_by_use, dirs_exist_ok=True)
    return lambda *arguments: project.spawn(
        sys.executable, "manage.py", *arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def test_the_shop_takes_an_order_and_closes(project, manage):
    project.node = shop = manage("open_shop", str(free_port()))
    url, password = re.search(r"(http://\S+) .* password: (\S+)", shop.stdout.readline()).groups()
    http = browse(url)

    def is_open():
        with contextlib.suppress(httpx.ConnectError):
            return http.get("/").is_success

    def post(path, **form):
        return http.post(path, data=form | {"csrfmiddlewaretoken": http.cookies["csrftoken"]})

    until(is_open)
    project.tree()
    post("/", product="tea")
    until(lambda: re.search("Order 1, tea: (paid|shipped)", http.get("/").text))
    assert post("/login", username="staff", password=password).headers["location"] == "/rota/"
    assert "order:1" in http.get("/rota/ui/runs").text
    shop.terminate()
    shop.communicate(timeout=TIMEOUT_S)
    assert (shop.returncode, project.home.joinpath("rota.sock").exists()) == (0, False)


def test_the_shops_own_tests_pass(manage):
    printed = manage("test").communicate(timeout=TIMEOUT_S)[0]
    assert re.search(r"Ran 2 tests.*\n\nOK", printed), printed
