"""The dispatcher's transports for SMS: Twilio, and any gateway that takes Countersign's own JSON."""

import json
import re
from typing import Any
from urllib.parse import urlencode

from agentctl.database import Problem
from agentctl.dispatcher.posting import Answer, Endpoint, basic_login
from agentctl.dispatcher.sending import Message, Outcome, Transport

_TWILIO_PATH = re.compile(r"/2010-04-01/Accounts/(\w+)/Messages\.json")
_TWILIO_OPTED_OUT = "21610"


def sender_for(url: str, token: str | None, sender: str | None, timeout: float) -> Transport:
    endpoint, token = Endpoint(url, "--sms-url", "SMS gateway", timeout), (token or "").strip()
    if not (token.isascii() and token.isprintable()):
        raise Problem("$COUNTERSIGN_SMS_TOKEN must be one line of ASCII.")
    if account := _TWILIO_PATH.fullmatch(endpoint.path):
        return _Twilio(endpoint, endpoint.user or account[1], token or endpoint.password, (sender or "").strip())
    if sender:
        raise Problem(
            "--sms-from is for Twilio, and --sms-url is not Twilio's.",
            "Twilio's is https://api.twilio.com/2010-04-01/Accounts/ACCOUNT_SID/Messages.json.",
        )
    return _Gateway(endpoint, token)


class _Gateway:
    def __init__(self, endpoint: Endpoint, token: str) -> None:
        self._endpoint, self._headers = endpoint, {"Authorization": f"Bearer {token}"} if token else {}

    def send(self, message: Message) -> Outcome:
        content = json.dumps({"id": message.message_id, "to": message.recipient, "body": message.body}).encode()
        answer = self._endpoint.post(content, self._headers | {"Idempotency-Key": message.message_id})
        if isinstance(answer, Outcome):
            return answer
        return self._endpoint.outcome(answer)._replace(provider_id=_field(answer, "id"))


class _Twilio:
    def __init__(self, endpoint: Endpoint, user: str, password: str, sender: str) -> None:
        if not password:
            raise Problem("Twilio needs the account's auth token.", "Put it in $COUNTERSIGN_SMS_TOKEN.")
        if not sender:
            raise Problem(
                "Twilio needs a sender.", "Give --sms-from one of your numbers, or a messaging service's SID."
            )
        self._endpoint = endpoint
        self._headers = {
            "Authorization": basic_login(user, password),
            "Content-Type": "application/x-www-form-urlencoded",
        }
        self._from = {"MessagingServiceSid" if re.fullmatch(r"MG[0-9a-fA-F]{32}", sender) else "From": sender}

    def send(self, message: Message) -> Outcome:
        form = urlencode(self._from | {"To": message.recipient, "Body": message.body})
        answer = self._endpoint.post(form.encode(), self._headers)
        if isinstance(answer, Outcome):
            return answer
        outcome, code = self._endpoint.outcome(answer), _field(answer, "code")
        if outcome.kind == "sent":
            return outcome._replace(provider_id=_field(answer, "sid"))
        if code and code.isdecimal():
            meaning = ": the recipient has opted out there" if code == _TWILIO_OPTED_OUT else ""
            outcome = outcome._replace(note=f"Twilio answered {answer.status}, with error {code}{meaning}.")
        # Twilio takes no idempotency key for a message, so after a fault of its own a second try might send it twice.
        return outcome._replace(kind="unknown") if answer.status >= 500 and answer.status != 503 else outcome


def _field(answer: Answer, name: str) -> str | None:
    """An id or a code, if the answer is a JSON object that has one."""
    try:
        value: Any = json.loads(answer.text)[name]
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
    return str(value) if isinstance(value, str | int) and re.fullmatch(r"[!-~]{1,200}", str(value)) else None
