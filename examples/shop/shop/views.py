from django.db import transaction
from django.forms import modelform_factory
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from shop import jobs
from shop.models import Order

OrderForm = modelform_factory(Order, fields=["product"])


def orders(request):
    form = OrderForm(request.POST or None)
    if form.is_valid():
        with transaction.atomic():
            jobs.pay.submit_on_commit(form.save().id)
        return redirect("orders")
    return render(request, "orders.html", {"form": form, "orders": Order.objects.order_by("-id")[:20]})


@require_POST
def cancel(request, order_id):
    jobs.cancel.submit(get_object_or_404(Order, id=order_id).id)
    return redirect("orders")
