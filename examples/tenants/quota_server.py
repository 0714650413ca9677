"""A stand-in for a third party's API, which allows each tenant 10 requests a second and 3 at once."""

import threading
import time
from collections import Counter, defaultdict, deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PER_SECOND = 10
AT_ONCE = 3


class QuotaServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.lock = threading.Lock()
        self.recent: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=PER_SECOND))
        self.under_way = Counter[str]()
        self.statuses = Counter[int]()

    def admit(self, tenant: str) -> bool:
        with self.lock:
            recent, now = self.recent[tenant], time.monotonic()
            is_too_fast = len(recent) == PER_SECOND and now - recent[0] < 1
            is_admitted = not is_too_fast and self.under_way[tenant] < AT_ONCE
            self.statuses[200 if is_admitted else 429] += 1
            if is_admitted:
                recent.append(now)
                self.under_way[tenant] += 1
            return is_admitted


class Handler(BaseHTTPRequestHandler):
    server: QuotaServer

    def do_GET(self) -> None:
        _, tenant, page = self.path.split("/")
        if self.server.admit(tenant):
            time.sleep(0.5 if int(page) % 8 < 4 else 0.01)
            with self.server.lock:
                self.server.under_way[tenant] -= 1
            self.send_response(200)
        else:
            self.send_response(429)
            self.send_header("Retry-After", "1")
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass
