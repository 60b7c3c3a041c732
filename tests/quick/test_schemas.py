"""The published JSON Schemas."""

import json
import tomllib

import jsonschema
import pytest

import laneproof
from laneproof.cli.suite import SCHEMAS
from laneproof.definitions.suite import BUILT_IN
from laneproof.reports.json_schemas import MODELS, schema_text
from support.played import Stage

PUBLISHED = BUILT_IN / "docs/schemas"


def checker(name):
    return jsonschema.Draft202012Validator(json.loads((PUBLISHED / f"{name}.json").read_text()))


@pytest.mark.parametrize("name", sorted({*MODELS, *SCHEMAS}))
def test_each_is_what_the_code_gives_today(name):
    assert (PUBLISHED / f"{name}.json").read_text() == schema_text(name), "run make docs"
    jsonschema.Draft202012Validator.check_schema(checker(name).schema)


@pytest.mark.parametrize("kind", ["task", "lane"])
def test_every_built_in_file_is_valid(kind):
    files = [tomllib.loads(path.read_text()) for path in (BUILT_IN / f"{kind}s").glob("*.toml")]
    assert files
    assert [e.message for file in files for e in checker(kind).iter_errors(file)] == []


@pytest.mark.parametrize(
    ("name", "text", "valid"),
    [
        ("lane", 'command = "serve --port {port}"\nenv = { THREADS = 4 }', True),
        ("lane", 'mode = "graphs"', False),
        ("task", 'prompt = "Hi"\nmax_token = 9', False),
        ("policy", "stable_hashes = true\nspeed = { floor = 60 }", True),
        ("policy", "[narrow]", False),
    ],
)
def test_they_agree_with_the_reader(name, text, valid):
    assert checker(name).is_valid(tomllib.loads(text)) == valid


def test_real_results_are_valid(workspace, monkeypatch):
    stage = Stage(workspace, monkeypatch)
    stage.lane("fast", slips_free=True, unready_at=[2])
    results = {
        "result": laneproof.run("fast", "status", repeat=3, context=stage.context),
        "fidelity": laneproof.compare(
            "fast", "plain", probes="fidelity_short", context=stage.context
        ),
        "promotion": stage.briefly(),
    }
    for name, result in results.items():
        document = json.loads(result.model_dump_json())
        checker(name).validate(document)
        assert not checker(name).is_valid(document | {"passed": "yes"})
