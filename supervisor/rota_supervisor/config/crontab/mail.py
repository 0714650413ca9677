"""The job that stands for cron's mail. It is a command, so that the imported jobs need no app."""

from __future__ import annotations

import re
import shlex
from typing import Any, NamedTuple

from rota_protocol.errors import Refused

# None may begin with "-", which sendmail would take for an option.
_ADDRESS = re.compile(r"\w[\w@!:%.+=/'-]*", re.ASCII)
_PLAIN_TEXT = "text/plain; charset=UTF-8"
# An overdue job is reported as a run with the id 0.
_MESSAGE = r"""[ "$ROTA_ARG_ID" = 0 ] && what='is overdue' || what="$ROTA_ARG_STATE (run $ROTA_ARG_ID)"
{
  printf 'Subject: Rota: %s %s\n' "$ROTA_ARG_JOB" "$what"
  cat
  [ "$ROTA_ARG_STATE" = succeeded ] || printf '\n%s\n' "$ROTA_ARG_ERROR"
}"""


class Mail(NamedTuple):
    recipients: tuple[str, ...]
    sender: str | None
    content_type: str
    # The table's PATH, which is searched for sendmail first.
    path: str | None

    @property
    def name(self) -> str:
        return f"mail-{self.recipients[0].partition('@')[0]}"

    def job(self) -> dict[str, Any]:
        """The output reaches sendmail on stdin, after the headers, so nothing in it is read as a command."""
        headers = {
            "From": self.sender,
            "To": ", ".join(self.recipients),
            "MIME-Version": "1.0",
            "Content-Type": self.content_type,
            "Content-Transfer-Encoding": "8bit",
            "Auto-Submitted": "auto-generated",
        }
        arguments = shlex.join(["-oi", *(["-f", self.sender] if self.sender else []), *self.recipients])
        first = f"{shlex.quote(self.path)}:" if self.path else ""
        return {
            "command": f"{_MESSAGE} | PATH={first}$PATH:/usr/sbin:/usr/lib sendmail {arguments}",
            "params": ["id", "job", "state", "error", "output"],
            "stdin": "".join(f"{name}: {value}\n" for name, value in headers.items() if value) + "\n{output}",
        }


def check_variable(name: str, value: str) -> None:
    if name in ("MAILTO", "MAILFROM"):
        for address in _addresses(value) if name == "MAILTO" else filter(None, [value]):
            if not _ADDRESS.fullmatch(address):
                raise Refused(f"{name} holds {address!r:.80}, which is no plain mail address")
    elif name == "CONTENT_TYPE" and not re.fullmatch(r"""[\w/;=.+ "'-]*""", value, re.ASCII):
        raise Refused(f"CONTENT_TYPE holds {value!r:.80}, which is no content type")


def mail_for(variables: dict[str, str], owner: str) -> Mail | None:
    """With no MAILTO, cron mails the job's owner. With an empty one, nobody."""
    if not (recipients := _addresses(variables.get("MAILTO", owner))):
        return None
    return Mail(
        recipients,
        variables.get("MAILFROM") or None,
        variables.get("CONTENT_TYPE") or _PLAIN_TEXT,
        variables.get("PATH"),
    )


def _addresses(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^, \t]+", text))
