"""All that can be settled, and all that can go wrong, before an engine starts."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from laneproof.checks.checker_process import CheckerProcess
from laneproof.definitions.files import shown
from laneproof.definitions.lane import Lane
from laneproof.definitions.request import Definitions, RunRequest
from laneproof.definitions.task import Task
from laneproof.differences import differences, first_few, flat
from laneproof.engines.environment import lane_environment, masker_for
from laneproof.engines.launch import tool_parser_of
from laneproof.errors import LANE_CHANGED, DefinitionError
from laneproof.keys import key_of
from laneproof.markers import marker_for
from laneproof.masking.seals import KEY_VARIABLE, is_foreign, withholds
from laneproof.records.manifest import Manifest
from laneproof.records.store import new_run_id
from laneproof.runner.context import Context
from laneproof.runner.prompts import prompt_of

MOST_REPEATS, _MOST_TRIES, _MOST_TOKENS = 1_000_000, 10_000, 10_000_000


class Setup:
    def __init__(
        self, request: RunRequest, definitions: Definitions, *, is_scoring: bool = False
    ) -> None:
        self.request, self.definitions, self.is_scoring = request, definitions, is_scoring
        refuse_oversized(definitions)
        for task in definitions.tasks:
            for case in task.every_case():
                prompt_of(task, case, marker_for(task.name, 0))
        self.asked = [task for task in definitions.tasks if definitions.plan.repeats(task)]
        """A reference may be given others, only to score them."""
        refuse_tools(definitions.lane, self.asked)
        self.env = lane_environment(definitions.lane)
        self.masker = masker_for(definitions.lane, self.env)

    def stored_request(self) -> dict[str, object]:
        given = self.request.given()
        return {**given, "lane_flags": self.masker.data(given.get("lane_flags", {}))}

    def stored_definitions(self) -> Definitions:
        lane = Lane.model_validate(self.masker.data(self.definitions.lane.model_dump()))
        return self.definitions.model_copy(update={"lane": lane})

    def new_manifest(self, command: Sequence[str]) -> Manifest:
        return Manifest(
            run_id=new_run_id(self.definitions.lane.name),
            command=self.masker.arguments(command),
            request=self.stored_request(),
            definitions=self.stored_definitions(),
            task_sha256={t.name: key_of(t) for t in self.definitions.tasks},
        )

    def checker(self, context: Context) -> CheckerProcess:
        return context.start_checker(self.definitions.tasks, self.definitions.lane.model)


def refuse_oversized(definitions: Definitions) -> None:
    """Checked here and not as they are read, so that any run which was stored still opens."""
    plan, tasks = definitions.plan, definitions.tasks
    sizes = {
        "repeats in all": (sum(map(plan.repeats, tasks)), MOST_REPEATS),
        "warm-up runs": (plan.warmup_runs, _MOST_TRIES),
        "attempts at one output": (plan.retry_until_pass, _MOST_TRIES),
        "transport retries": (plan.transport_retries, _MOST_TRIES),
        "tokens in one output": (max((t.max_tokens for t in tasks), default=0), _MOST_TOKENS),
    }
    for what, (size, most) in sizes.items():
        if size > most:
            raise DefinitionError(f"{size:,} {what} were asked for, and the most is {most:,}")


def refuse_tools(lane: Lane, tasks: Iterable[Task]) -> None:
    for task in tasks:
        if task.has_tools and tool_parser_of(lane) is None:
            raise DefinitionError(
                f"{task.place()}: it has tools, and the engine {lane.engine} of lane {lane.name} "
                "has no parser for their calls; use a server, such as vllm-server or llama-server"
            )


def refuse_changed_lane(name: str, changed: Collection[str]) -> None:
    """Evidence from launches that differ in the `changed` parts cannot be put together."""
    if changed:
        raise DefinitionError(
            f"lane {name} is no longer what it was at its first launch: it differs in "
            f"{first_few(changed)}. Put that back, or start afresh",
            code=LANE_CHANGED,
        )


def refuse_changed_definitions(folder: Path, stored: object, today: object) -> None:
    """For whatever is resumed in `folder`. Both are JSON values."""
    if changed := differences(stored, today):
        if is_foreign([then for then, _ in changed.values()]):
            raise DefinitionError(
                f"{shown(folder)}: cannot resume: {first_few(changed)} was sealed under "
                f"another key and may have changed. Give that key in {KEY_VARIABLE}"
            )
        raise DefinitionError(
            f"{shown(folder)}: cannot resume, because its definitions have changed: "
            f"{first_few(changed)}. Put them back, or start afresh in another folder"
        )


def refuse_masked_options(folder: Path, request: RunRequest) -> None:
    """For a request that was read back from `folder`."""
    if lost := [name for name, value in flat(request.lane_flags.model_dump()) if withholds(value)]:
        raise DefinitionError(
            f"{shown(folder)}: the value of {first_few(lost)} was not stored, because it may be "
            "a secret; give it again"
        )
