from django.db import models


class Order(models.Model):
    class Product(models.TextChoices):
        TEA = "tea"
        COFFEE = "coffee"
        COCOA = "cocoa"

    class State(models.TextChoices):
        PLACED = "placed"
        PAID = "paid"
        SHIPPED = "shipped"
        CANCELLED = "cancelled"

    product = models.CharField(max_length=20, choices=Product)
    state = models.CharField(max_length=20, choices=State, default=State.PLACED)
