"""Callers with and without the job's code get one key for one customer, or are refused."""

from typing import Annotated
from uuid import UUID

import msgspec
import pydantic
import pytest

import rota


class Payment(pydantic.BaseModel):
    email: Annotated[str, pydantic.AfterValidator(str.lower)] = ""


def test_a_run_whose_key_a_validator_would_change_does_not_start(app, start):
    @app.job(key="{payment.email}", retries=3)
    def pay(payment: Payment):
        return payment.email

    client = start().client
    assert pay.submit({"email": "Ada"}).wait().key == "ada"
    assert client.submit("pay", [{"email": "ada"}]).result() == "ada"
    assert client.submit("pay", [{"email": "Ada"}], key="own").result() == "ada"
    run = client.submit("pay", [{"email": "Ada"}])
    with pytest.raises(rota.RunFailed, match=r"BadArguments: .* key 'Ada', but its arguments give 'ada'"):
        run.result()
    assert run.info().attempts == 1


def test_the_schema_names_a_fields_aliases(app, start):
    class Order(pydantic.BaseModel):
        customer_id: int = pydantic.Field(
            validation_alias=pydantic.AliasChoices("id", pydantic.AliasPath("ids", 0))
        )

    @app.job
    def ship(order: Order): ...

    schema = start().client.job("ship").info().schema
    assert schema["$defs"]["Order"]["properties"]["customer_id"]["x-aliases"] == ["id", ["ids", 0]]


class Account(msgspec.Struct, rename="camel"):
    account_id: int


class Customer(pydantic.BaseModel):
    number: int | None = pydantic.Field(
        None, validation_alias=pydantic.AliasChoices("customerId", pydantic.AliasPath("old", 0))
    )
    share: float = 0
    is_new: bool = False
    token: UUID | None = None


class Invoice(pydantic.BaseModel):
    customer: Customer = pydantic.Field(alias="to")


@pytest.mark.parametrize(
    ("field", "key", "spellings"),
    [
        ("number", "7", [{"number": n} for n in (7, "07", " +7 ", "7.0", 7.0)]),
        ("number", "7", [{"customerId": "07"}, {"old": [7]}, {"number": 8, "customerId": 7}]),
        ("share", "0.5", [{"share": 0.5}, {"share": ".50"}]),
        ("is_new", "true", [{"is_new": flag} for flag in (True, 1, "Yes")]),
        ("token", str(UUID(int=0xAB)), [{"token": UUID(int=0xAB).hex.upper()}]),
    ],
)
def test_each_spelling_of_a_field_gives_one_key(app, start, field, key, spellings):
    @app.job(key=f"{{invoice.customer.{field}}}:{{account.account_id}}")
    def bill(invoice: Invoice, account: Account): ...

    client = start().client
    for customer in spellings:
        call = [{"to": customer}, {"accountId": 1}]
        for run in (client.submit("bill", call), bill.submit(*call)):
            assert (run.result(), run.info().key) == (None, f"{key}:1")
