"""Callers with and without the job's code get one key for one customer, or are refused."""

from typing import Annotated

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
