"""Retakes dashboard.png: gives a node five minutes of mixed work, then photographs its overview.

python docs/images/scene.py
"""

import math
import random
import shutil
import tempfile
import time
from pathlib import Path

import rota

CONFIG = """
app = "scene:app"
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
"""

app = rota.App()


@app.job(key="user:{user_id}")
def sync_contacts(user_id: int) -> None:
    work(random.uniform(0.5, 3), steps=random.randint(40, 900))


@app.job
def send_email(to: str) -> None:
    work(random.uniform(0.05, 0.3))


@app.job(retries=1, backoff="5s")
def deliver_webhook(url: str) -> None:
    print(f"POST {url}")
    work(random.uniform(0.1, 0.5))
    if random.random() < 0.2:
        raise ConnectionError(f"{url} answered 502 Bad Gateway")


@app.job(pool="reports", key="account:{account}")
def export_invoices(account: int) -> None:
    work(random.uniform(8, 16), steps=1200)


@app.job(interval="30s", tasks=["news", "blog", "status"], group="feeds")
def fetch_feeds(feed: str) -> None:
    work(random.uniform(0.2, 1))


@app.job(schedule="every weekday at 9:00am", group="mail")
def send_digest() -> None:
    work(1)


def work(length_s: float, steps: int = 0) -> None:
    for tenth in range(10):
        if steps:
            rota.current().progress(steps * (tenth + 1) // 10, steps)
        time.sleep(length_s / 10)


def keep_busy(length_s: float) -> None:
    for _ in range(340):
        send_email.options(delay=f"{random.randint(1, 14)}d").submit("trial@example.com")
    start = time.monotonic()
    while (elapsed_s := time.monotonic() - start) < length_s:
        time.sleep(random.expovariate(3.6 + 1.6 * math.sin(elapsed_s / 24) + 0.6 * math.sin(elapsed_s / 9)))
        draw = random.random()
        if draw < 0.013:
            export_invoices.submit(random.randint(100, 199))
        elif draw < 0.25:
            sync_contacts.submit(random.randint(1, 9))
        elif draw < 0.5:
            deliver_webhook.submit(f"https://example.com/hooks/{random.randint(1, 99)}")
        else:
            send_email.submit("someone@example.com")


def photograph(token: str, file: Path) -> None:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(
            viewport={"width": 1280, "height": 900},
            device_scale_factor=1.5,
            extra_http_headers={"Authorization": f"Bearer {token}"},
        )
        keep_busy(300 + (7.5 - time.time()) % 10)  # ends when the charts' last column is nearly full
        export_invoices.submit(214)
        for user_id in (7, 7, 7, 3, 12):
            sync_contacts.submit(user_id)
        page.wait_for_timeout(400)
        page.goto("http://127.0.0.1:18765/?window=5m")
        page.screenshot(path=file, full_page=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "rota.toml")
        config.write_text(CONFIG)
        with rota.serve(home=Path(folder, "home"), config=config, grace=0):
            token = Path(folder, "home/token").read_text().strip()
            photograph(token, Path(__file__).with_name("dashboard.png"))
