"""What clients ask of the scheduler, and its reply. docs/protocol.md describes the same for other languages."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import msgspec
from msgspec import Meta, Raw, Struct, field

from rota_protocol.errors import Forbidden, NotFound, Refused
from rota_protocol.jobs.options import explain
from rota_protocol.jobs.submit_options import SubmitOptions, struct_fields
from rota_protocol.messages.model import State
from rota_protocol.messages.selections import Action, Cause, RunFilter, Time
from rota_protocol.messages.steps import StepKind
from rota_protocol.values.codec import NIL

VERSION = 1
OLDEST_VERSION = 1
MAX_MESSAGE_BYTES = 64 * 2**20
# A client sends AskToSend before a larger request than this, so that the node can bound its memory.
LARGE_BYTES = 256 * 1024
MAX_CALLS = 200_000
MAX_PAGE = 1000
MAX_GROUPS = 100
# A page of runs ends once their values come to this.
PAGE_BYTES = 4 * 2**20
# Of a frame that travels over HTTP.
MEDIA_TYPE = "application/vnd.msgpack"
# Begins the receipt of a refusal, which goes on with the `Problem`. No msgpack value begins with it.
REFUSAL_RECEIPT = b"\xc1"

Number = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Name = Annotated[str, Meta(max_length=1000, pattern=r"^[^\x00]*$")]
LongPollSeconds = Annotated[float, Meta(ge=0, le=1e12)]


class Request(Struct, kw_only=True, tag_field="op", omit_defaults=True, forbid_unknown_fields=True):
    """A channel carries one request at a time, with rising `seq`; a resent one takes effect once."""

    changes: ClassVar[bool] = False

    v: int = 0
    channel: Annotated[bytes, Meta(max_length=32)] = b""
    seq: Number = 0
    # A gateway sets this when it acts for someone other than the node's owner, who has more rights.
    guest: bool = False
    # When a job calls its own node, this names its attempt, so that the node knows which run is waiting.
    caller: Name | None = None


class Change(Request, kw_only=True):
    changes: ClassVar[bool] = True


class LongPoll(Request, kw_only=True):
    """A long poll: answered when the awaited thing happens, or with "pending" after `hold` seconds."""

    hold: LongPollSeconds = 0.0


if TYPE_CHECKING:

    class _ChangeWithOptions(Change, SubmitOptions): ...

else:
    # msgspec allows a struct only one base that has fields, so the options' fields are copied in.
    _ChangeWithOptions = msgspec.defstruct(
        "_ChangeWithOptions", struct_fields(), bases=(Change,), kw_only=True
    )


class Submit(_ChangeWithOptions, kw_only=True, tag="submit"):
    job: Name
    calls: list[Raw]


class Submitted(Struct):
    ids: list[int]
    existed: bool = False


class GetRun(Request, kw_only=True, tag="run"):
    id: Number


class ListRuns(Request, kw_only=True, tag="runs"):
    state: State | None = None
    job: Name | None = None
    key: Name | None = None
    before: Number | None = None
    limit: Annotated[int, Meta(ge=0, le=MAX_PAGE)] = 100
    # A brief list leaves out arguments and results, because they may be large.
    brief: bool = False


class ListLatestFailures(Request, kw_only=True, tag="latest_failures"):
    """The failed runs that ended last, latest first and brief."""

    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE)] = 10


class FindRuns(Request, kw_only=True, tag="find"):
    """One step of a search, newest first. Answered with `Found`."""

    where: RunFilter
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE)] = 100
    brief: bool = False


class CountRuns(Request, kw_only=True, tag="count"):
    """One step of counting the runs that the action would take. Answered with `Found`."""

    action: Action
    where: RunFilter


class WaitRun(LongPoll, kw_only=True, tag="wait"):
    id: Number


class GetOutput(Request, kw_only=True, tag="output"):
    id: Number
    offset: Number = 0
    with_attempts: bool = False


class OutputPart(Struct, omit_defaults=True):
    data: bytes
    offset: int
    ended: bool
    # The run executes on another node, which has not sent that attempt's output yet. It does within a second or two.
    is_awaited: bool = False
    progress: tuple[float, float | None] | None = None
    # If asked for: the number of each earlier attempt, and the offset at which its output ends.
    attempts: list[tuple[int, int]] = field(default_factory=list)


class GetAttempts(Request, kw_only=True, tag="attempts"):
    id: Number


class Why(Request, kw_only=True, tag="why"):
    id: Number | None = None
    job: Name | None = None


class RunChange(Change, kw_only=True):
    """It is refused unless the run is as expected, in each respect that is given."""

    expected_state: State | None = None
    expected_attempts: Number | None = None
    # It tells one wait of a workflow from the next, which has the same state and attempts.
    expected_due: float | None = None


class Cancel(RunChange, kw_only=True, tag="cancel"):
    id: Number | None = None
    unique: Name | None = None


class ChangeRuns(Change, kw_only=True, tag="change_many"):
    """Answered with `Changed` after its first step. The node takes any others by itself."""

    action: Action
    where: RunFilter


class WaitSelection(LongPoll, kw_only=True, tag="wait_selection"):
    selection: Number


class RetryRun(RunChange, kw_only=True, tag="retry"):
    id: Number


class Reschedule(RunChange, kw_only=True, tag="reschedule"):
    id: Number
    delay: float | None = None
    at: float | None = None


class ListSteps(Request, kw_only=True, tag="steps"):
    """Answered with a `StepPage` of those whose position is above `after`."""

    id: Number
    after: Number = 0


class ListChildren(Request, kw_only=True, tag="children"):
    """A page of them by rising id, which is empty at the end. With `among`, only those."""

    id: Number
    after: Number = 0
    brief: bool = False
    among: Annotated[list[Number], Meta(max_length=MAX_PAGE)] | None = None


class GetResults(Request, kw_only=True, tag="results"):
    """Answered with a `ResultPage`."""

    id: Number
    step: Name
    after: Number = 0


class StepChange(Change, kw_only=True):
    """Only the attempt that holds the run's claim may ask it, and it names itself as the `caller`."""

    name: Name


class SaveStep(StepChange, kw_only=True, tag="save_step"):
    result: Raw
    took: LongPollSeconds = 0.0


class CheckWait(StepChange, kw_only=True, tag="check_wait"):
    """Stores the wait if it is new, and ends it if it can. Answered with its `Step`."""

    kind: StepKind
    number: Number = 0
    delay: float | None = None
    at: float | None = None
    messages: list[Name] = field(default_factory=list)
    children: Submit | None = None


class SendMessage(Change, kw_only=True, tag="send_message"):
    """To one run, or to all unfinished runs of a `unique` name. Answered with their ids."""

    id: Number | None = None
    unique: Name | None = None
    name: Name
    value: Raw = field(default_factory=lambda: Raw(NIL))


class SetPaused(Change, kw_only=True, tag="pause"):
    """Names one of the three. Answered with whether that changed anything."""

    job: Name | None = None
    key: Name | None = None
    pool: Name | None = None
    paused: bool


class ListPauses(Request, kw_only=True, tag="pauses"):
    # The answer then waits until every node has taken back from its workers what the pauses stop.
    in_force: bool = False


class GetStatus(Request, kw_only=True, tag="status"):
    pass


class GetStats(Request, kw_only=True, tag="stats"):
    # Leaves out the durations, of which each job has a histogram.
    brief: bool = False


class ListSpans(Request, kw_only=True, tag="spans"):
    """Of the runs that ended at or after `since`, those that ended last."""

    since: float = 0.0
    limit: Annotated[int, Meta(ge=0, le=MAX_PAGE)] = 100


class GetSpans(Request, kw_only=True, tag="timeline"):
    """The attempts that ended last between those times. Answered with `Spans`.

    "started" takes all attempts, "keyed" those of runs with a key, "ended" one for each run that has ended, and
    "failed" one for each that has failed.
    """

    which: Literal["started", "keyed", "ended", "failed"] = "started"
    job: Name | None = None
    since: Time = 0.0
    until: Time = 1e12
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE)] = 100


class ListFailures(Request, kw_only=True, tag="failures"):
    """Answered with `Failures`. Each trend covers about the last `trend_s`."""

    job: Name | None = None
    cause: Cause | None = None
    offset: Number = 0
    limit: Annotated[int, Meta(ge=1, le=MAX_GROUPS)] = 50
    trend_s: Annotated[float, Meta(gt=0, le=86400)] = 86400.0


class GetChart(Request, kw_only=True, tag="chart"):
    """Answered with a `Chart` of the last `window_s`, in at most so many columns.

    A column is a multiple of 10 s for up to an hour, and else of 5 minutes. For a job it is a multiple of an hour.
    """

    window_s: Annotated[float, Meta(gt=0, le=7 * 86400)] = 3600.0
    columns: Annotated[int, Meta(ge=1, le=MAX_PAGE)] = 60
    job: Name | None = None


class GetHoldups(Request, kw_only=True, tag="holdups"):
    """Answered with `Holdups`, which has up to `limit` keys and as many values of limits."""

    limit: Annotated[int, Meta(ge=1, le=50)] = 10


class GetNearNames(Request, kw_only=True, tag="near"):
    """Answered with `NearNames`: a few jobs and keys whose names come near the given ones, nearest first."""

    job: Name = ""
    key: Name = ""


class GetTree(Request, kw_only=True, tag="tree"):
    """Answered with a `Tree`: up to `limit` steps whose position is above `after`, each with up to `children`."""

    id: Number
    after: Number = 0
    limit: Annotated[int, Meta(ge=1, le=200)] = 100
    children: Annotated[int, Meta(ge=1, le=100)] = 20


class ListJobs(Request, kw_only=True, tag="jobs"):
    job: Name | None = None
    group: Name | None = None
    # Jobs come by name, so the last name of one page asks for the next.
    after: Name = ""
    limit: Number | None = None


class GetParameters(Request, kw_only=True, tag="parameters"):
    """What it takes to read a submit's arguments from text. As for a submit, a database can answer it by itself."""

    job: Name


class JobParameters(Struct):
    """As in `JobInfo`."""

    name: str
    parameters: dict[str, str | None]
    schema: dict[str, Any]


class FindJobs(Request, kw_only=True, tag="find_jobs"):
    """As `ListJobs`, of the jobs whose names have this text in any case."""

    text: Name
    after: Name = ""
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE)] = 100


class GetJobDetails(Request, kw_only=True, tag="job_details"):
    """Answered with the `JobDetails` of those that exist."""

    jobs: Annotated[list[Name], Meta(max_length=MAX_PAGE)]


class GetTimezone(Request, kw_only=True, tag="timezone"):
    pass


class AddJob(Change, kw_only=True, tag="add_job"):
    job: Name
    options: Raw


class RemoveJob(Change, kw_only=True, tag="remove_job"):
    job: Name


class SetEnabled(Change, kw_only=True, tag="enable"):
    """Answered with the occurrences that are still under way: job name to occurrence number."""

    job: Name | None = None
    group: Name | None = None
    enabled: bool


class WaitJob(LongPoll, kw_only=True, tag="wait_job"):
    """Without `occurrence` it is answered at once, with the current one's number, or 0."""

    job: Name
    occurrence: Number | None = None


class Trigger(Change, kw_only=True, tag="trigger"):
    job: Name | None = None
    group: Name | None = None
    tasks: Raw = field(default_factory=lambda: Raw(NIL))


class ScheduleGroup(Change, kw_only=True, tag="schedule_group"):
    group: Name
    options: Raw


class GetServiceOutput(Request, kw_only=True, tag="service_output"):
    """From `cursor`, or else the whole lines among the last `tail` bytes, or else from the start."""

    name: Name
    cursor: Name | None = None
    tail: Number | None = None


class RestartService(Change, kw_only=True, tag="restart_service"):
    """It is answered as the restart begins."""

    name: Name


class AskToSend(Request, kw_only=True, tag="ask_to_send"):
    """Asks for permission to send a large request, and has that request's channel and `seq`."""

    size: Annotated[int, Meta(ge=0, le=MAX_MESSAGE_BYTES)]


ProblemCode = Literal["refused", "forbidden", "not_found", "unavailable", "pending", "send"]


class Problem(Struct, omit_defaults=True):
    code: ProblemCode
    message: str
    # This is true if the node is healthy and the request is only queued, so the client should keep waiting.
    queued: bool = False


def problem_of(refusal: Refused) -> Problem:
    codes: dict[type, ProblemCode] = {NotFound: "not_found", Forbidden: "forbidden"}
    return Problem(codes.get(type(refusal), "refused"), str(refusal))


class Reply(Struct, kw_only=True):
    v: int = VERSION
    channel: bytes
    seq: int
    value: Raw = field(default_factory=lambda: Raw(NIL))
    error: Problem | None = None


class Header(Struct):
    """As much as can be read of a request that is not valid, in order to answer it."""

    v: Any = None
    channel: bytes = b""
    seq: int = 0


class Garbled(Refused):
    def __init__(self, message: str, header: Header) -> None:
        super().__init__(message)
        self.header = header


AnyRequest = (
    Submit | GetRun | ListRuns | WaitRun | GetOutput | GetAttempts | Why | Cancel | RetryRun | Reschedule
    | GetStatus | GetStats | ListJobs | AddJob | RemoveJob | SetEnabled | WaitJob | Trigger | ScheduleGroup
    | ListSpans | AskToSend | GetParameters | SetPaused | ListPauses | FindRuns | CountRuns | ChangeRuns
    | WaitSelection | ListSteps | ListChildren | GetResults | SaveStep | CheckWait | SendMessage | GetSpans
    | ListFailures | GetChart | GetHoldups | GetNearNames | GetTree | ListLatestFailures
    | GetServiceOutput | RestartService
    | FindJobs | GetJobDetails | GetTimezone
)  # fmt: skip

encode = msgspec.msgpack.Encoder().encode
decode_reply = msgspec.msgpack.Decoder(Reply).decode
_decode_request = msgspec.msgpack.Decoder(AnyRequest).decode


def decode_request(frame: bytes) -> Request:
    if len(frame) > MAX_MESSAGE_BYTES:
        problem = too_large(len(frame))
    else:
        try:
            request: Request = _decode_request(frame)
        except msgspec.ValidationError as error:
            problem = f"invalid request: {explain(error)}"
        except Exception as error:
            problem = f"garbled request: {error}"
        else:
            if OLDEST_VERSION <= request.v <= VERSION:
                return request
            problem = ""
    try:
        header = msgspec.msgpack.decode(frame, type=Header)
    except Exception:
        raise Garbled(problem, Header()) from None
    if header.v not in range(OLDEST_VERSION, VERSION + 1):
        problem = f"protocol version {header.v!r:.20} is not spoken here; this node speaks {VERSION}"
    raise Garbled(problem[:1000], header)


def encode_request(request: Request) -> bytes:
    try:
        frame = encode(request)
    except (TypeError, ValueError, OverflowError) as error:
        raise Refused(f"cannot encode the request: {error}") from None
    if len(frame) > MAX_MESSAGE_BYTES:
        raise Refused(too_large(len(frame)))
    return frame


def as_received(request: Request) -> Request:
    """For one that goes to no node: through the real codec, so that what a node would refuse is refused."""
    request.v = VERSION
    try:
        return decode_request(encode_request(request))
    except Garbled as error:
        raise Refused(str(error)) from None


def too_large(size: int) -> str:
    return (
        f"the request is {size / 2**20:.0f} MB, over the limit of {MAX_MESSAGE_BYTES // 2**20} MB; split it"
    )
