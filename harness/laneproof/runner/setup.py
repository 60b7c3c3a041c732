"""All that can be settled, and all that can go wrong, before an engine starts."""

from collections.abc import Sequence

from laneproof.checks.checker_process import CheckerProcess
from laneproof.definitions.lane import Lane
from laneproof.definitions.request import Definitions, RunRequest
from laneproof.engines.environment import lane_environment, masker_for
from laneproof.hashing import sha256_json
from laneproof.markers import marker_for
from laneproof.records.manifest import Manifest
from laneproof.records.store import new_run_id
from laneproof.runner.prompts import prompt_of


class Setup:
    def __init__(self, request: RunRequest, definitions: Definitions) -> None:
        self.request, self.definitions = request, definitions
        for task in definitions.tasks:
            for case in task.every_case():
                prompt_of(task, case, marker_for(task.name, 0))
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
            command=self.masker.data(list(command)),
            request=self.stored_request(),
            definitions=self.stored_definitions(),
            task_sha256={t.name: sha256_json(t.model_dump()) for t in self.definitions.tasks},
        )

    def judge(self) -> CheckerProcess:
        return CheckerProcess(self.definitions.tasks, self.definitions.lane.model)
