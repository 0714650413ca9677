"""Retakes dashboard.png: gives a node five minutes of mixed work, then photographs its overview.

python docs/images/scene.py [--all FOLDER] [--seconds 300]

With --all it also photographs every page, empty and full, at three widths, light and dark.
"""

import argparse
import itertools
import math
import random
import shutil
import tempfile
import time
from pathlib import Path

import scene_jobs as jobs
from playwright.sync_api import Browser, sync_playwright

import rota

URL = "http://127.0.0.1:18765"
CONFIG = """
app = "scene_jobs:app"
[web]
listen = "127.0.0.1:18765"
[pools.default]
min = 4
max = 4
[pools.reports]
min = 2
max = 2
[jobs.backup]
command = "sleep 8"
cron = "*/2 * * * *"
pool = "reports"
[services.web]
command = 'while sleep 1; do echo "$(date +%T) GET /checkout 200"; done'
count = 2
remote_restart = true
[services.cache]
command = "exec sleep 3600"
"""
PAGES = {
    "overview": "/?window=5m",
    "overview-day": "/?window=24h",
    "failures": "/ui/failures?trend=1h",
    "waiting": "/ui/waiting",
    "runs": "/ui/runs",
    "runs-near": "/ui/runs?job=sync",
    "search": "/ui/find?q=502",
    "jobs": "/ui/jobs",
    "job": "/ui/job?name=charge",
    "job-scheduled": "/ui/job?name=send_digest",
    "job-failing": "/ui/job?name=deliver_webhook",
    "timeline": "/ui/timeline?window=1m",
    "timeline-keys": "/ui/timeline?by=key&window=1m",
    "services": "/ui/services",
    "service": "/ui/services?name=web",
}


def begin_incident(client: rota.Client) -> dict[str, str]:
    """Returns the pages of the runs that are worth a picture."""
    timers = client.submit_many(jobs.send_email, [["trial@example.com"]] * 340, delay="14d")
    jobs.send_email.submit("someone@example.invalid")
    client.submit_many(
        jobs.push_stock, [[shop, item] for shop in ("north", "harbour") for item in range(300)]
    )
    client.pause(key="user:77")
    client.submit_many(jobs.sync_contacts, [[77]] * 12)
    runs = {"run": jobs.export_invoices.submit(13), "workflow": jobs.onboard.submit(7), "timer": timers[0]}
    return {name: f"/ui/runs/{run.id}" for name, run in runs.items()}


def keep_busy(length_s: float) -> None:
    start = time.monotonic()
    while (elapsed_s := time.monotonic() - start) < length_s:
        time.sleep(random.expovariate(3.6 + 1.6 * math.sin(elapsed_s / 24) + 0.6 * math.sin(elapsed_s / 9)))
        draw = random.random()
        if draw < 0.013:
            jobs.export_invoices.submit(random.randint(100, 199))
        elif draw < 0.22:
            jobs.sync_contacts.submit(random.randint(1, 11))
        elif draw < 0.5:
            jobs.deliver_webhook.submit(f"https://example.com/hooks/{random.randint(1, 99)}")
        elif draw < 0.56:
            jobs.charge.submit(jobs.Invoice(random.randint(1, 4), 12.5), "4242 4242")
        else:
            jobs.send_email.submit("someone@example.com")
    jobs.export_invoices.submit(214)
    for user_id in (7, 7, 7, 3, 12):
        jobs.sync_contacts.submit(user_id)


def photograph(browser: Browser, token: str, files: dict[Path, str], **options) -> None:
    with browser.new_context(extra_http_headers={"Authorization": f"Bearer {token}"}, **options) as context:
        page = context.new_page()
        for file, path in files.items():
            page.goto(URL + path)
            if page.locator(".terminal").count():
                page.locator(".terminal > span").first.wait_for()
            page.screenshot(path=file, full_page=True)
            if page.evaluate("document.documentElement.scrollWidth > innerWidth"):
                print(f"{file.name} is wider than its screen")


def photograph_all(browser: Browser, token: str, folder: Path, pages: dict[str, str], state: str) -> None:
    for width, scheme in itertools.product((1280, 768, 360), ("light", "dark")):
        files = {folder / f"{state}-{name}-{width}-{scheme}.png": path for name, path in pages.items()}
        photograph(browser, token, files, viewport={"width": width, "height": 600}, color_scheme=scheme)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--all", type=Path, metavar="FOLDER")
    parser.add_argument("--seconds", type=float, default=300)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        config, home = Path(folder, "rota.toml"), Path(folder, "home")
        config.write_text(CONFIG)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        with rota.serve(home=home, config=config, grace=0):
            token = (home / "token").read_text().strip()
            if options.all:
                photograph_all(browser, token, options.all, PAGES, "empty")
            pages = PAGES | begin_incident(rota.Client(home))
            # It ends when the charts' last column is nearly full.
            keep_busy(options.seconds + (7.5 - time.time()) % 10)
            files = {Path(__file__).with_name("dashboard.png"): PAGES["overview"]}
            photograph(
                browser, token, files, viewport={"width": 1280, "height": 900}, device_scale_factor=1.5
            )
            if options.all:
                photograph_all(browser, token, options.all, pages, "full")


if __name__ == "__main__":
    main()
