"""Syncs tenants against an API that has a quota for each."""

import urllib.error
import urllib.request

import rota

app = rota.App()
# The API allows 10 a second. It counts arrivals and Rota counts starts, so one is left for the network's jitter.
api = rota.Limit("api", per="{tenant}", rate="9/s", concurrency=3)
# Making an opener loads certificates, which would delay each worker's first request.
http = urllib.request.build_opener()


@app.job(limit=api, retries=3, timeout="30s")
def fetch_page(url: str, tenant: str, page: int) -> None:
    try:
        http.open(f"{url}/{tenant}/{page}", timeout=10).close()
    except urllib.error.HTTPError as error:
        if error.code == 429:
            raise rota.Throttled(after=error.headers["Retry-After"]) from None
        raise
