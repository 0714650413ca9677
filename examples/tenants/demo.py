"""Syncs three tenants as fast as their quotas allow, and counts the 429s. Run it as `python demo.py`."""

import tempfile
import threading
import time
from pathlib import Path

from quota_server import QuotaServer

import rota

TENANTS = ("north", "south", "west")
PAGES = 24


def main() -> None:
    config = Path(__file__).with_name("rota.toml")
    with QuotaServer() as server, tempfile.TemporaryDirectory() as home:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        with rota.serve(home=home, config=config, timeout=60) as client:
            began = time.monotonic()
            calls = [[url, tenant, page] for tenant in TENANTS for page in range(PAGES)]
            runs = client.submit_many("fetch_page", calls)
            print(runs[-1].why())
            for run in runs:
                run.result(timeout=60)
            took_s = time.monotonic() - began
        server.shutdown()
    print(f"{server.statuses[200]} pages in {took_s:.1f} s, and {server.statuses[429]} replies of 429")


if __name__ == "__main__":
    main()
