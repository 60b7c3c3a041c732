"""JSON Schemas of the files that people write and the results that programs read."""

import json
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from laneproof.definitions.base import Definition
from laneproof.definitions.lane_file import LaneFile
from laneproof.definitions.scenario import ScenarioFile
from laneproof.definitions.task_file import TaskFile
from laneproof.fidelity.records import Fidelity
from laneproof.promotion.policy import Policy
from laneproof.promotion.records import Promotion
from laneproof.records.result import Result
from laneproof.sweep.file import SweepFile

MODELS: dict[str, type[BaseModel]] = {
    "task": TaskFile,
    "lane": LaneFile,
    "policy": Policy,
    "scenario": ScenarioFile,
    "sweep": SweepFile,
    "result": Result,
    "fidelity": Fidelity,
    "promotion": Promotion,
}


def schema_of(model: type[BaseModel]) -> JsonSchemaValue:
    is_written = issubclass(model, Definition)
    return model.model_json_schema(
        mode="validation" if is_written else "serialization",
        schema_generator=_ForPeople if is_written else _ForPrograms,
    )


def schema_text(name: str) -> str:
    heading = {"$schema": _ForPeople.schema_dialect, "title": f"laneproof {name}"}
    return json.dumps(heading | schema_of(MODELS[name]) | heading, indent=1) + "\n"


class _ForPeople(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class _ForPrograms(_ForPeople):
    def model_schema(self, schema: Any) -> JsonSchemaValue:
        """A later release may add a key to any table of a result."""
        found = super().model_schema(schema)
        found.pop("additionalProperties", None)
        return found
