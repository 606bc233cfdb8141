"""The dispatcher's transport for SMS: posts one message to a gateway, and says whether it is safe to try again."""

import base64
import contextlib
import http.client
import json
from urllib.parse import quote, unquote

from agentctl.database import Problem
from agentctl.dispatcher.sending import Message, Outcome, read_url

_CONNECTIONS: dict[str, type[http.client.HTTPConnection]] = {
    "https": http.client.HTTPSConnection,
    "http": http.client.HTTPConnection,
}
# A wrong token is the dispatcher's fault, and the message can wait until that is put right.
_TEMPORARY = {401, 403, 408, 425, 429}
# The message may have gone out: its idempotency key is already in use (409), or a proxy gave up waiting (504).
_UNCERTAIN = {409, 504}


class SmsSender:
    def __init__(self, url: str, token: str | None, timeout: float) -> None:
        parts, self._host, port = read_url(url, "--sms-url", _CONNECTIONS)
        self._connect, self._timeout = _CONNECTIONS[parts.scheme], timeout
        self._port = port or self._connect.default_port
        self._target = quote((parts.path or "/") + (f"?{parts.query}" if parts.query else ""), safe="%/?&=:@+,;$")
        self._headers = {"Content-Type": "application/json"}
        if token := (token or "").strip():
            if not (token.isascii() and token.isprintable()):
                raise Problem("$COUNTERSIGN_SMS_TOKEN must be one line of ASCII.")
            self._headers["Authorization"] = f"Bearer {token}"
        elif parts.username:
            login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
            self._headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"

    def send(self, message: Message) -> Outcome:
        content = json.dumps({"id": message.message_id, "to": message.recipient, "body": message.body}).encode()
        with contextlib.closing(self._connect(self._host, self._port, timeout=self._timeout)) as connection:
            try:
                connection.connect()
            except OSError as error:
                return Outcome("retry", "The dispatcher could not connect to the SMS gateway.", repr(error))
            try:
                connection.request(
                    "POST", self._target, content, self._headers | {"Idempotency-Key": message.message_id}
                )
                with connection.getresponse() as response:
                    return _outcome(response)
            except (OSError, http.client.HTTPException) as error:
                return Outcome("unknown", "The SMS gateway did not answer after getting the message.", repr(error))


def _outcome(response: http.client.HTTPResponse) -> Outcome:
    status = response.status
    if 200 <= status < 300:
        return Outcome("sent")
    note, detail = f"The SMS gateway answered {status}.", ""
    with contextlib.suppress(OSError, http.client.HTTPException):
        detail = response.read(300).decode(errors="replace")
    if status in _UNCERTAIN or status < 200:
        return Outcome("unknown", note, detail)
    if status in _TEMPORARY or status >= 500:
        wait = response.getheader("Retry-After", "").strip()
        return Outcome("retry", note, detail, int(wait) if wait.isdecimal() and len(wait) < 10 else None)
    return Outcome("failed", note, detail)
