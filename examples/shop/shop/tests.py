from django.test import TransactionTestCase

import rota
from rota.django import app
from shop.models import Order


class Orders(TransactionTestCase):
    def setUp(self):
        self.node = self.enterContext(rota.testing.Node(app))
        self.client.post("/", {"product": "tea"})
        self.node.advance("9s")

    def test_an_order_is_paid_and_then_shipped(self):
        assert Order.objects.get().state == "paid"
        self.node.advance("1m")
        assert Order.objects.get().state == "shipped"
        assert self.node.client.runs("succeeded", "count_shipped")[0].result == 1

    def test_a_cancelled_order_is_not_shipped(self):
        self.client.post(f"/orders/{Order.objects.get().id}/cancel")
        self.node.advance("1m")
        assert Order.objects.get().state == "cancelled"
