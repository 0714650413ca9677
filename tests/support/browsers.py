"""Headless Chromium on the dashboard, and a site with something for each of its pages."""

import contextlib
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from support import sites
from support.nginx import PROXY_NAME
from support.nodes import TIMEOUT_S

expect.set_options(timeout=TIMEOUT_S * 1000)

CODE = (
    sites.CODE
    + """
import dataclasses, datetime
from typing import Literal

@dataclasses.dataclass
class Invoice:
    customer: int
    note: str = "none"

@app.job(secret=["card"], retries=2, timeout="90s", limit=rota.Limit("bank", concurrency=1))
def bill(invoice: Invoice, card: str, at: datetime.datetime, plan: Literal["a", "b"] = "a", tags: list[int] = []):
    return [invoice.customer, invoice.note, len(card), at.timestamp(), plan, tags]

@app.job
def flaky(name):
    if not os.path.exists(f"gate-{name}"):
        raise ConnectionError(f"{name} is down")

@app.job(retries=1, backoff=0.001)
def prints(*parts):
    for part in parts:
        await_gate(part[5:]) if part.startswith("gate ") else print(part, end="", flush=True)
    raise ValueError("on purpose")

@app.job
def nested():
    return rota.call("leaf", echo, 1)

@app.job
def naps():
    rota.sleep("short", "3d")
    rota.sleep("long", "30d")

@app.job
def flow(nap="1ms"):
    rota.step("first", str, 41)
    rota.gather("many", echo, [[n] for n in range(9)])
    rota.call("inner", nested)
    rota.sleep("nap", nap)
    return rota.receive("paid")
"""
)
CONFIG = f"""
timezone = "America/New_York"
{sites.CONFIG}{sites.PROGRAM}
[services.clock]
command = "echo up $$; exec sleep 600"
ready = "10ms"
remote_restart = true
[services.locked]
command = "exec sleep 600"
ready = "10ms"
"""


@contextlib.contextmanager
def chromium():
    if not (program := shutil.which("chromium")):
        pytest.skip("Chromium is not installed (on Debian: apt install chromium)")
    options = ["--disable-background-networking", "--no-proxy-server"]
    options.append(f"--host-resolver-rules=MAP {PROXY_NAME} 127.0.0.1")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=options)


@contextlib.contextmanager
def watched_page(browser, url, token=None):
    """Fails the test for a script's error, an alert, a breach of the content policy, or a request elsewhere."""
    faults = []
    with browser.new_context(base_url=url, timezone_id="Asia/Tokyo", locale="en-GB") as context:
        if token:
            context.add_init_script(f"location.host && localStorage.setItem('rota token /', {token!r})")
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on(
            "console", lambda message: "Content Security Policy" in message.text and faults.append(message)
        )
        page.on("request", lambda one: one.url.removeprefix("blob:").startswith(url) or faults.append(one))
        yield page
    assert faults == []


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


def visit(page, path):
    page.goto(path)
    expect(page.locator("nav")).to_be_visible()


def refresh(page):
    """What the page does by itself every two seconds."""
    page.evaluate("load()")


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)
