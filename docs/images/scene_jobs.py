"""The jobs of a small shop on a bad day, for scene.py to photograph."""

import random
import time
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import rota

app = rota.App()
shop_api = rota.Limit("shop-api", per="{shop}", rate="20/min", concurrency=2)


@dataclass
class Invoice:
    customer_id: int
    amount: float


def work(length_s: float, steps: int = 0) -> None:
    for tenth in range(10):
        if steps:
            rota.current().progress(steps * (tenth + 1) // 10, steps)
        time.sleep(length_s / 10)


@app.job(key="user:{user_id}")
def sync_contacts(user_id: int) -> None:
    work(random.uniform(0.5, 3), steps=random.randint(40, 900))


@app.job
def send_email(to: str) -> None:
    work(random.uniform(0.05, 0.3))
    if to.endswith("invalid"):
        raise ValueError(f"{to} is not an address")


@app.job(retries=1, backoff="20s", timeout="30s")
def deliver_webhook(url: str) -> None:
    print(f"POST {url}")
    work(random.uniform(0.1, 0.5))
    if random.random() < 0.25:
        raise ConnectionError(f"{url} answered 502 Bad Gateway")
    if random.random() < 0.1:
        raise TimeoutError("no answer within 10 s")


@app.job(limit=shop_api)
def push_stock(shop: str, item: int) -> None:
    work(0.2)


@app.job(pool="reports", key="account:{account}", retries=1, backoff="1s")
def export_invoices(account: int) -> None:
    print(f"\x1b[1mExporting account {account}\x1b[0m")
    for done in range(101):
        print(f"\r{done:3}% |{'█' * (done // 4):25}| {done * 12}/1200", end="", flush=True)
        rota.current().progress(done * 12, 1200)
        time.sleep(0.06)
    if account == 13:
        print("\n\x1b[31mERROR\x1b[0m invoice 1199 has no currency")
        raise KeyError("currency")
    print("\n\x1b[32mOK\x1b[0m wrote invoices.csv")


@app.job(key="customer:{invoice.customer_id}", secret=["card"], retries=3)
def charge(
    invoice: Invoice, card: str, plan: Literal["basic", "pro"] = "basic", not_before: datetime | None = None
) -> None:
    work(random.uniform(0.1, 0.6))


@app.job(interval="30s", tasks=["news", "blog", "status"], group="feeds")
def fetch_feeds(feed: str) -> None:
    work(random.uniform(0.2, 1))


@app.job(cron="0 9 * * 1-5", timezone="Europe/Berlin", group="mail")
def send_digest() -> None:
    work(1)


@app.job
def provision(region: str) -> str:
    rota.step("reserve", work, random.uniform(0.5, 2))
    rota.call("notify", send_email, f"ops-{region}@example.com")
    return region


@app.job
def onboard(user_id: int) -> None:
    rota.step("create account", str, f"account-{user_id}")
    rota.gather("import", sync_contacts, [[100 + number] for number in range(9)])
    rota.sleep("settle", "3s")
    rota.call("set up", provision, "eu")
    rota.receive("paid", timeout="30d")
