from django.db import transaction

from rota.django import app
from shop.models import Order


def move(order_id: int, old: str, new: str) -> bool:
    """A run may be repeated after a crash, so an order moves only from the state that is expected."""
    return Order.objects.filter(id=order_id, state=old).update(state=new) == 1


@app.job(key="order:{order_id}", retries=3)
def pay(order_id: int) -> None:
    with transaction.atomic():
        move(order_id, Order.State.PLACED, Order.State.PAID)
        ship.options(delay="10s", unique=f"ship:{order_id}").submit_on_commit(order_id)


@app.job(key="order:{order_id}", retries=3)
def ship(order_id: int) -> bool:
    return move(order_id, Order.State.PAID, Order.State.SHIPPED)


@app.job(key="order:{order_id}", retries=3)
def cancel(order_id: int) -> bool:
    """It shares the order's key, so it never overlaps with paying or shipping."""
    return any(move(order_id, old, Order.State.CANCELLED) for old in (Order.State.PLACED, Order.State.PAID))


@app.job(interval="1m")
async def count_shipped() -> int:
    return await Order.objects.filter(state=Order.State.SHIPPED).acount()
