"""Runs the site's own tests, which use the test kit."""


def test_under_pytest_django_on_postgresql(site):
    options = [
        "-q",
        "--ds=conf.settings",
        "-o",
        "pythonpath=. libs",
        "-p",
        "django",
        "-p",
        "no:cacheprovider",
    ]
    printed = site.python(
        *("-m", "pytest", *options, "notes/tests.py", "notes/pytest_tests.py"),
        cwd=site.folder,
        env=site.env | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
    )
    assert "19 passed in" in printed, printed


def test_under_djangos_runner_on_sqlite(bare_site):
    assert "Ran 12 tests" in bare_site.manage("test", "notes.tests")
