"""The checker in a child process, where a validator can hang, print or crash without harm."""

import os
import sys
import threading
from collections.abc import Sequence
from typing import Any, Self

from laneproof.checks.checker import Checker
from laneproof.checks.web.browser import NO_BROWSER, chromium
from laneproof.definitions.task import Task
from laneproof.errors import CheckError, DefinitionError
from laneproof.processes.log import Log
from laneproof.processes.remote import Remote, RemoteError
from laneproof.records.attempt import Sample
from laneproof.records.validation import Validation
from laneproof.worker.wire import Channel, Refusal, serve

_LOADING_DEADLINE_S = 60
_EXTRA_S_PER_CHARACTER = 30 / 1_000_000
_EXTRA_S_PER_PAGE = 60
"""Enough for two visits, and for the browser's own limits to end a page that runs away."""


class CheckerProcess:
    """Loads the tasks' validators at once, with the browser if they need it.

    So their mistakes, and a missing browser, show before an engine starts.
    """

    def __init__(self, tasks: Sequence[Task], model: str | None = None) -> None:
        self._deadlines = {task.name: task.check_deadline_s for task in tasks}
        self._one_at_a_time = threading.Lock()
        self._log = Log()
        env = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        self._remote = Remote([sys.executable, "-P", "-u", "-m", __name__], env, self._log)
        payload = {"tasks": [task.model_dump(mode="json") for task in tasks], "model": model}
        try:
            pages = self._call("load", payload, _LOADING_DEADLINE_S)
            self.opens_pages = any(pages.values())
            for name in filter(pages.get, pages):
                self._deadlines[name] += pages[name] * _EXTRA_S_PER_PAGE
                if problem := self._call("start_browser", None, _LOADING_DEADLINE_S):
                    raise CheckError(f"task {name} cannot be checked: {problem}", code=NO_BROWSER)
        except BaseException:
            self.close()
            raise

    def learn_special_tokens(self, tokens: Sequence[str]) -> None:
        self._call("special_tokens", list(tokens), _LOADING_DEADLINE_S)

    def check(self, sample: Sample) -> Validation:
        length = len(sample.text) + len(sample.prompt.text())
        deadline_s = self._deadlines[sample.task] + int(length * _EXTRA_S_PER_CHARACTER)
        payload = sample.model_dump(include=set(Sample.model_fields))
        reply = self._call("check", payload, deadline_s)
        if "error" in reply:
            raise CheckError(f"task {sample.task}: {reply['error']}", code=reply["code"])
        return Validation.model_validate(reply)

    def _call(self, op: str, payload: object, deadline_s: float) -> Any:
        try:
            with self._one_at_a_time:
                return self._remote.call(op, payload, deadline_s)
        except RemoteError as error:
            if error.how == "refused":
                raise DefinitionError(str(error)) from None
            running = self._remote.doing or "the checks"
            if error.how == "hung":
                raise CheckError(f"{running} {error}", code="check_timeout") from None
            raise CheckError(f"{running} {error}", log=self._log.error_lines()) from None

    def close(self) -> None:
        self._remote.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _CheckerServer:
    """The child's side: each public method answers the call of that name."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._checkers: dict[str, Checker] = {}
        self._special_tokens: frozenset[str] = frozenset()

    def __call__(self, op: str, payload: Any) -> object:
        return getattr(self, op)(payload)

    def load(self, payload: Any) -> dict[str, int]:
        for task in map(Task.model_validate, payload["tasks"]):
            self._announce(f"loading the validators of {task.name}")
            try:
                self._checkers[task.name] = Checker(task, payload["model"])
            except DefinitionError as error:
                raise Refusal(error) from None
        return {name: checker.pages_opened for name, checker in self._checkers.items()}

    def start_browser(self, _: None) -> str | None:
        self._announce("starting the browser")
        try:
            chromium()
        except CheckError as error:
            return str(error)
        return None

    def special_tokens(self, tokens: list[str]) -> None:
        self._special_tokens = frozenset(tokens)

    def check(self, payload: Any) -> object:
        sample = Sample.model_validate(payload)
        try:
            checker = self._checkers[sample.task]
            return checker.check(sample, self._special_tokens, self._announce).model_dump()
        except CheckError as error:
            return {"error": str(error), "code": error.code}

    def _announce(self, doing: str) -> None:
        self._channel.send({"doing": doing})


if __name__ == "__main__":
    harness = Channel.inherited(int(sys.argv[1]))
    serve(harness, _CheckerServer(harness))
