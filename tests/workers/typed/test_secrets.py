"""Secret arguments reach the job, and are in nothing that is shown."""

import asyncio
import enum
import functools
import traceback
from dataclasses import dataclass

import pydantic
import pytest

import rota

CARD = "4111 'é' 1111"
HIDDEN = "[secret]"


@dataclass
class Card:
    number: str
    cvc: int

    def __post_init__(self):
        if self.cvc < 0:
            raise ValueError(f"bad card {self.number}")


def call_of(run):
    info = run.info()
    return info.args, info.kwargs


def test_a_secret_is_hidden_in_the_record_its_errors_and_what_on_failure_gets(app, start):
    got = []

    @app.job(secret=["card"], retries=1, on_failure="alert")
    def pay(user, card: Card):
        got.append(card)
        raise ValueError(f"{user}: {card.number} {card.number.encode()} {card}") from KeyError(card.number)

    app.job(lambda run: run, name="alert")
    client = start().client
    runs = [pay.submit("ada", Card(CARD, 987)), pay.submit("ada", card=Card(CARD, 987))]
    assert [run.wait().state for run in runs] == ["failed"] * 2
    assert got == [Card(CARD, 987)] * 4
    assert [call_of(run) for run in runs] == [(["ada", HIDDEN], {}), (["ada"], {"card": HIDDEN})]
    assert runs[0].info().error.startswith(f"ValueError: ada: {HIDDEN} ")
    alerts = [run.result for run in client.runs(job="alert")]
    texts = [*(run.info().error for run in runs), runs[0].attempts()[0].error, *(a["error"] for a in alerts)]
    assert [text for text in texts if "4111" in text or "987" in text] == []
    assert [(alert["args"], alert["kwargs"]) for alert in alerts] == [call_of(run) for run in reversed(runs)]
    assert pay.secret == ("card",)


def test_a_refusal_names_the_field_and_not_the_value(app, start):
    @app.job(secret=["cards"])
    def pay(cards: dict[str, Card]): ...

    client = start().client
    bad = {CARD: {"number": CARD, "cvc": -1}}
    with pytest.raises(rota.Refused) as refusal:
        pay.submit(bad)
    assert str(refusal.value) == "pay: cards[...] is refused by Card"
    assert client.submit("pay", [bad]).wait().error == f"BadArguments: {refusal.value}"


def in_front(function):
    return functools.wraps(function)(lambda *args, **kwargs: function("session", *args, **kwargs))


@pytest.mark.parametrize(
    ("function", "args", "kwargs", "shown"),
    [
        (lambda user, *card: 0, [1, CARD, CARD], {}, ([1, HIDDEN, HIDDEN], {})),
        (lambda user, **card: 0, [], {"user": 1, "a": CARD}, ([], {"user": 1, "a": HIDDEN})),
        (lambda **more: 0, [], {"user": 1, "card": CARD}, ([], {"user": 1, "card": HIDDEN})),
        (in_front(lambda session, user, card: 0), [1, CARD], {}, ([1, HIDDEN], {})),
        (in_front(lambda session=None, card="": 0), [CARD], {}, ([HIDDEN], {})),
        (in_front(lambda session, *card: 0), [CARD, CARD], {}, ([HIDDEN, HIDDEN], {})),
        (in_front(lambda session, card, *more: 0), [CARD, 1, 2], {}, ([HIDDEN] * 3, {})),
    ],
)
def test_it_is_found_in_any_signature(app, start, function, args, kwargs, shown):
    job = app.job(function, name="job", secret=["card"])
    start()
    run = job.submit(*args, **kwargs)
    assert (run.result(), call_of(run)) == (0, shown)


def app_with(function, name="pay", **options):
    app = rota.App()
    app.job(function, name=name, **options)
    return app


@pytest.mark.parametrize(
    "later",
    [
        rota.App(),
        app_with(lambda user, card: 0, name="renamed", secret=["card"]),
        app_with(lambda number, user: int(user), secret=["number"]),
        app_with(lambda user, card: int(card)),
    ],
)
def test_it_stays_hidden_after_a_deploy(later):
    with rota.testing.Node(app_with(lambda user, card: 0, secret=["card"])) as node:
        run = node.client.submit("pay", [1, CARD], delay="1h")
        node.restart(app=later)
        node.advance("2h")
        assert run.info().args[1] == HIDDEN
        assert "4111" not in f"{run.info().error} {run.why()}"


def test_calling_it_secret_hides_the_runs_that_are_stored_already():
    with rota.testing.Node(app_with(lambda card: 0)) as node:
        run = node.client.submit("pay", [CARD], delay="1h")
        node.restart(app=app_with(lambda card: int(card), secret=["card"]))
        assert (run.wait().args, "4111" in run.wait().error) == ([HIDDEN], False)


def test_an_alias_cannot_reveal_it_and_its_runs_stay_hidden_once_it_is_removed(app, start):
    app.job(lambda card: len(card), name="pay", secret=["card"])
    client = start().client
    alias = client.add_job("alias", method="pay", secret=None, args=[CARD], interval="1h")
    (run,) = alias.trigger()
    assert run.result() == len(CARD)
    assert "4111" not in f"{alias.info()} {alias.why()}"
    with pytest.raises(rota.Refused, match="is secret, and keys are shown"):
        client.add_job("pay", secret=[], key="{card}")
    alias.remove()
    assert call_of(run) == ([HIDDEN], {})


def test_the_config_may_name_secrets_of_programs_and_of_all_jobs(app, start):
    app.job(lambda user: 0, name="other")
    program = {"command": ["{password}"], "params": ["password"]}
    client = start(config={"defaults": {"secret": ["password"]}, "jobs": {"program": program}}).client
    info = client.submit("program", ["no-such-hunter2"]).wait()
    assert (info.args, "hunter2" in info.error, "cannot start" in info.error) == ([HIDDEN], False, True)
    assert call_of(client.submit("other", [1])) == ([1], {})


@pytest.mark.parametrize(
    ("function", "options", "refusal"),
    [
        (lambda card: 0, {"secret": ["crad"]}, "did you mean 'card'"),
        (in_front(lambda session, card: 0), {"secret": ["crad"]}, "did you mean 'card'"),
        (lambda card: 0, {"secret": ["card.number"]}, "list of parameters' names"),
        (lambda card: 0, {"secret": ["card"], "key": "{card.number}"}, "is secret, and keys are shown"),
    ],
)
def test_a_declaration_that_would_show_it_is_refused(function, options, refusal):
    with pytest.raises(rota.Refused, match=refusal):
        app_with(function, **options)


def test_a_model_with_one_of_pydantics_secrets_is_secret_by_itself(app, start):
    class Login(pydantic.BaseModel):
        user: str
        password: pydantic.SecretStr

    def sign_in(login: Login):
        return login.password.get_secret_value() == CARD

    for key in ("{login}", "{login.password}"):
        with pytest.raises(rota.Refused, match="holds a secret"):
            rota.testing.Node(app_with(sign_in, key=key)).__enter__()
    job = app.job(sign_in, key="{login.user}")
    start()
    info = job.submit(Login(user="ada", password=CARD)).wait()
    assert (info.result, info.args, info.key) == (True, [HIDDEN], "ada")


class Plan(enum.Enum):
    PRO = "pro"


@pytest.mark.parametrize("in_code", [True, False])
def test_swapped_arguments_are_not_quoted_and_the_choices_stay_readable(app, start, in_code):
    @app.job(secret=["card"] if in_code else None)
    def pay(plan: Plan, card: str): ...

    client = start(config={"jobs": {"pay": {"secret": ["card"]}}}).client
    assert client.submit("pay", [CARD, "pro"]).wait().error == "BadArguments: pay: plan must be one of 'pro'"
    if in_code:
        with pytest.raises(rota.Refused, match=r"must be one of 'pro'$"):
            pay.submit(CARD, "pro")


def test_no_frame_of_a_failed_submit_holds_an_argument(tmp_path):
    app = rota.App(home=tmp_path)
    pay = app.job(lambda card: 0, name="pay", secret=["card"])
    client = rota.Client(tmp_path, 0.01)
    for submit in (
        lambda: pay.submit(CARD, 2),
        lambda: client.submit(pay, [CARD]),
        lambda: client.submit_many("pay", [[CARD]]),
        lambda: asyncio.run(rota.AsyncClient(tmp_path, 0.01).submit(pay, [CARD])),
    ):
        with pytest.raises(rota.Error) as raised:
            submit()
        shown = traceback.TracebackException.from_exception(raised.value, capture_locals=True)
        assert "4111" not in "".join(shown.format())
