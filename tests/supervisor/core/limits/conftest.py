import pytest

import rota
from support.both_stores import shared_database, start

__all__ = ["shared_database", "start"]


class Marks(list):
    """What jobs note at their first lines: the time on the node's monotonic clock, and their arguments."""

    node = None

    def job(self, app, name="push", **options):
        def function(shop="a", item=0, takes=0, then=None):
            self.append((self.node.elapsed_s, shop, item))
            if takes:
                self.node.advance(takes)
            if then is not None and rota.current().attempt == 1:
                raise ValueError if then == "fail" else rota.Throttled(after=then)

        return app.job(name=name, **options)(function)

    def times(self, shop=None):
        return [at for at, own, _ in self if shop in (None, own)]

    def items(self, shop=None):
        return [item for _, own, item in self if shop in (None, own)]


@pytest.fixture
def marks():
    return Marks()
