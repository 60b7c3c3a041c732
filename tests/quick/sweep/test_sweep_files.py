"""From a sweep's file to its cells and lanes."""

import pytest

from laneproof.definitions.request import RunRequest
from laneproof.engines.environment import lane_environment
from laneproof.errors import DefinitionError
from laneproof.sweep.plan import plan_sweep

BASE = 'lane = "scripted"\ntasks = ["word"]\n'


@pytest.fixture
def plan(workspace):
    workspace.script()

    def of(text, **request):
        request = RunRequest(suite=str(workspace.folder), **request)
        return plan_sweep(workspace.write("sweeps/a.toml", text), request)

    return of


def test_only_a_change_of_lane_needs_a_launch(plan):
    found = plan(f"""{BASE}repeat = 3
        [matrix]
        options.compilation_config.level = [0, 3]
        grammar = ["own", "none"]
        concurrency = [1, 2]
        shapes = ["64x8"]""")

    assert (len(found.cells), len(found.lanes)) == (8, 2)
    assert found.lanes[1].options == {"compilation_config": {"level": 3}}
    assert found.cells[3].name == "compilation_config.level=0 grammar=none concurrency=2"
    jobs = [found.jobs[name] for name in found.jobs_of(0)]
    shapes = [(job.concurrency, job.repeat) for job in jobs if job.workload == "64x8"]
    assert shapes == [(1, 3), (2, 4)]
    assert found.jobs_of(0) == found.jobs_of(1)


def test_a_batch_behind_a_grammar_is_probed_without_one(plan):
    found = plan(f"{BASE}matrix.concurrency = [1, 8]")
    probes = [[found.jobs[n] for n in c.jobs if not found.jobs[n].workload] for c in found.cells]
    assert probes[0] == []
    assert {(j.concurrency, j.repeat, j.task.grammar) for j in probes[1]} == {(8, 8, None)}


def test_a_variable_can_be_unset(plan, monkeypatch):
    monkeypatch.setenv("FUSED", "inherited")
    found = plan(f'{BASE}matrix.env.FUSED = [false, "1", 0]')
    assert [cell.name for cell in found.cells] == ["FUSED=unset", "FUSED=1", "FUSED=0"]
    assert [lane_environment(lane).get("FUSED") for lane in found.lanes] == [None, "1", "0"]


def test_variants_cross_the_matrix_and_lie_over_flags(plan, workspace):
    weights = workspace.write("sweeps/q4.gguf", "")
    text = f"""{BASE}baseline = "context=512 q4"
        reference = "scripted"
        matrix.context = [256, 512]
        [variants.plain]
        [variants.q4]
        model = "q4.gguf"
        options.dtype = "half" """

    found = plan(text, lane_flags={"mode": "graph", "options": {"dtype": "float32"}})

    baseline = found.cells[found.baseline]
    lane = found.lanes[baseline.lane]
    assert (baseline.name, lane.model, lane.mode) == ("q4 context=512", str(weights), "graph")
    assert lane.options == {"dtype": "half", "max_model_len": 512}
    assert (found.reference.mode, found.reference.options) == (None, {"dtype": "float32"})


def test_files_of_one_name_keep_their_folders(plan):
    found = plan(f'{BASE}matrix.model = ["a/small", "b/small"]')
    assert [cell.name for cell in found.cells] == ["a/small", "b/small"]


def test_a_variant_may_add_to_a_table_of_the_matrix(plan):
    found = plan(f"{BASE}matrix.options.a = [{{b = 1}}, {{b = 2}}]\nvariants.v.options.a.c = 3")
    assert [lane.options["a"] for lane in found.lanes] == [{"b": 1, "c": 3}, {"b": 2, "c": 3}]


@pytest.mark.parametrize(
    ("axis", "names"),
    [
        ('options.x = [1, "1", "1 #2"]', ["x=1", "x=1 #2", "x=1 #2 #2"]),
        ('env.HF_TOKEN = ["hf_aaaaaaaaa1", "hf_bbbbbbbbb2"]', ["HF_TOKEN=***", "HF_TOKEN=*** #2"]),
        (r'env.X = ["a\nBEST  b", "\u001b[H"]', [r"X=a\nBEST  b", r"X=\x1b[H"]),
    ],
)
def test_names_are_unique_and_printable(plan, axis, names):
    assert [cell.name for cell in plan(f"{BASE}matrix.{axis}").cells] == names


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (f"{BASE}matrix.contxt = [1]", 'unknown key "matrix.contxt" .did you mean "context"'),
        (f'{BASE}shapes = ["1x1"]', r"belongs under \[matrix\]"),
        (f"{BASE}[matrix]\nrepeat = 2", "belongs above the first"),
        (f'{BASE}matrix.shapes = ["512/128"]', 'as "512x128"'),
        (f"{BASE}matrix.options.a = 1", "options.a should be a list"),
        (f"{BASE}matrix.context = []", "context should be a list"),
        (f"{BASE}matrix.context = [8, 8]", "the same value twice"),
        (f"{BASE}matrix.env.A = [true, false]", "env.A: write the value in quotes"),
        (f'{BASE}matrix.model = ["./gone.gguf"]', "a.toml: model: there is no"),
        (f'{BASE}matrix.grammar = ["wrod"]', 'a.toml: unknown grammar "wrod"'),
        (f'{BASE}baseline = "eagre"\nmatrix.mode = ["graph", "eager"]', 'mean "eager"'),
        (f"{BASE}matrix.context = [8]\nvariants.a.context = 9", "in the matrix too"),
        (f"{BASE}matrix.context = [8]\nmatrix.options.max_model_len = [9]", "the same setting"),
        (f"{BASE}matrix.context = [8]\nvariants.a.options.ctx_size = 9", "too, as context"),
        (f"{BASE}variants.a = {{context = 8, options.max_model_len = 9}}", "the same setting"),
        (f"{BASE}matrix.options.a = [1, 2]\nvariants.v.options.a.b = 1", "too, as options.a"),
        (f"{BASE}matrix.options.a.b = [1, 2]\nvariants.v.options.a = 1", "too, as options.a.b"),
        (f"{BASE}matrix.options.a = [{{b = 2}}]\nvariants.v.options.a.b = 1", "in the matrix too"),
        (f"{BASE}matrix.context = {[*range(1, 21)]}\nmatrix.env.A = {[*range(20)]}", "400 cells"),
        ('lane = "scripted"', "nothing to time"),
        ('lane = "scripted"\nmatrix = {shapes = ["9x9"], grammar = ["word"]}', "there are none"),
        ('tasks = ["word"]', '"lane" is required'),
    ],
)
def test_a_mistake_is_named(plan, text, said):
    with pytest.raises(DefinitionError, match=said):
        plan(text)
