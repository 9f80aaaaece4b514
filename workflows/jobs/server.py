"""Ray's job server, through its REST API.

Ray's own client lets `RAY_ADDRESS` overrule the address that it is given, waits for ever for an
answer, and keeps the first token that a process reads.
"""

import hashlib
import os
import re
from pathlib import Path
from typing import Any

import requests

from ...envs import HeadraceError, InputError

DEFAULT_ADDRESS = "http://127.0.0.1:8265"
CONNECT_SECONDS, GREETING_SECONDS, ANSWER_SECONDS = 4, 5, 120


class NoAnswerError(HeadraceError, ConnectionError):
    """The job server cannot be reached."""


class Server:
    def __init__(self, address: str | None, token: str | None) -> None:
        self.address = _parse_address(address)
        self._token, self._token_source = _find_token(token)
        if "ray_version" not in self._ask("GET", "version", seconds=GREETING_SECONDS).text:
            raise self._no_answer("what answers there is not Ray's dashboard")

    def upload(self, archive: bytes) -> str:
        """The URI by which a job can ask for this zip file."""
        name = f"_ray_pkg_{hashlib.sha256(archive).hexdigest()[:40]}.zip"
        self._call("PUT", f"packages/gcs/{name}", data=archive)
        return f"gcs://{name}"

    def start(self, **job: Any) -> None:
        self._call("POST", "jobs/", json=job)

    def details(self, job_id: str) -> dict[str, Any]:
        return dict(self._call("GET", f"jobs/{job_id}").json())

    def logs(self, job_id: str) -> str:
        return str(self._call("GET", f"jobs/{job_id}/logs").json()["logs"])

    def stop(self, job_id: str) -> None:
        self._call("POST", f"jobs/{job_id}/stop")

    def _call(self, method: str, path: str, **body: Any) -> requests.Response:
        answer = self._ask(method, path, **body)
        if answer.status_code == 404 and method == "GET":
            raise InputError(
                f"The cluster at {self.address} has no job {path.split('/')[1]!r}. Check the id "
                "and the address. A cluster forgets its jobs when it restarts; load(out) does not."
            )
        if answer.status_code in (502, 503, 504):
            raise self._no_answer(f"it answered {answer.status_code} {answer.reason}")
        if not answer.ok:
            raise HeadraceError(f"{self.address} refused the request: {answer.text[-2000:]}")
        return answer

    def _ask(
        self, method: str, path: str, seconds: float = ANSWER_SECONDS, **body: Any
    ) -> requests.Response:
        headers = {"Authorization": f"Bearer {self._token}"} if self._token else {}
        connect = seconds if "data" in body else CONNECT_SECONDS  # it bounds the sending too
        url, timeout = f"{self.address}/api/{path}", (connect, seconds)
        try:
            answer = requests.request(method, url, headers=headers, timeout=timeout, **body)
        except requests.RequestException as error:
            raise self._no_answer(_reason(error)) from None
        if answer.status_code not in (401, 403):
            return answer
        problem = f"refused the token from {self._token_source}" if self._token else "needs a token"
        raise InputError(
            f"The cluster at {self.address} {problem}. Put the cluster's own in RAY_AUTH_TOKEN, or "
            "name its file in RAY_AUTH_TOKEN_PATH. On the head node it is in ~/.ray/auth_token."
        )

    def _no_answer(self, reason: str) -> NoAnswerError:
        return NoAnswerError(
            f"Could not reach Ray's job server at {self.address}: {reason}. Jobs go to the "
            "dashboard's port (usually 8265), not to the one that nodes join (usually 6379). Check "
            "that the cluster is up, and any tunnel to it."
        )


def _reason(error: requests.RequestException) -> str:
    if isinstance(error, requests.Timeout):
        return "it did not answer in time"
    if "Connection aborted" in str(error):
        return "what listens there broke off, or does not speak HTTP"
    cause: BaseException = error
    while cause.__context__:
        cause = cause.__context__
    return str(getattr(cause, "strerror", None) or cause)


def _parse_address(given: str | None) -> str:
    if given is None:
        known = (os.environ.get(name, "") for name in ("RAY_API_SERVER_ADDRESS", "RAY_ADDRESS"))
        given = next((one for one in known if one.startswith("http")), DEFAULT_ADDRESS)
    if not re.fullmatch(r"https?://[^\s/]+\S*", str(given)):
        raise InputError(
            f"address={given!r} is not the URL of a Ray dashboard. Write it with http:// or "
            f"https:// and the dashboard's port, as in {DEFAULT_ADDRESS}."
        )
    return given.rstrip("/")


def _find_token(given: str | None) -> tuple[str, str]:
    """The token, from where Ray looks for it, and how to refer to that place."""
    token, source = given, "token="
    if token is None:
        token, source = os.environ.get("RAY_AUTH_TOKEN"), "RAY_AUTH_TOKEN"
    if given is None and not token:
        named = os.environ.get("RAY_AUTH_TOKEN_PATH")
        file = Path(named or "~/.ray/auth_token").expanduser()
        if named and not file.is_file():
            raise InputError(f"RAY_AUTH_TOKEN_PATH names {file}, but there is no such file.")
        token, source = file.read_text(errors="replace") if file.is_file() else "", str(file)
    if not re.fullmatch(r"[!-~]*", token := (token or "").strip()):
        raise InputError(f"The token from {source} is not one word of ASCII. Copy it again.")
    return token, source
