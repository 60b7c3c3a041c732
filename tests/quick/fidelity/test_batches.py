"""A reference scores several outputs at once, and stores what it would have one at a time."""

import threading
from types import SimpleNamespace as Bag

import pytest

from laneproof.errors import DefinitionError, EngineError
from laneproof.records.scores import output_key
from laneproof.records.store import StoredRun
from laneproof.runner.batches import Output, scored_in_batches
from laneproof.worker.wire import Capabilities, EngineInfo


def engine(concurrent=True, context=None, **settings):
    able = Capabilities([], True, True, concurrent)
    return EngineInfo("eager", "", able, settings=settings, context_length=context)


def outputs(*lengths):
    return [Output(Bag(token_ids=[n]), [n] * (length - 1)) for n, length in enumerate(lengths)]


def batch_sizes(given, info):
    """Of the calls that had been made when each output came back."""
    calls = []
    made = [len(calls) for _ in scored_in_batches(given, calls.append, info)]
    return [made.count(count) for count in dict.fromkeys(made)]


@pytest.mark.parametrize(
    ("lengths", "info", "sizes"),
    [
        ([10] * 20, engine(), [16, 4]),
        ([10] * 5, engine(slots=2), [2, 2, 1]),
        ([10] * 2, engine(max_num_seqs=1), [1, 1]),
        ([10] * 2, engine(concurrent=False), [1, 1]),
        ([10, 30_000, 30_000, 2000, 2000, 2000], engine(), [1, 1, 1, 2, 1]),
        ([400] * 3, engine(context=1024), [2, 1]),
        ([], engine(), []),
    ],
)
def test_a_batch_is_bounded_by_the_engines_slots_and_by_its_tokens(lengths, info, sizes):
    assert batch_sizes(outputs(*lengths), info) == sizes


def test_outputs_that_share_a_long_prefix_take_turns():
    given = [Output(Bag(token_ids=[n]), [0] * length) for n, length in enumerate([9, 300, 300])]
    assert batch_sizes(given, engine()) == [2, 1]


def test_calls_overlap_and_answers_keep_their_order():
    answered = [threading.Event() for _ in range(4)]
    answered[3].set()

    def last_first(output):
        (number,) = output.token_ids
        assert answered[number + 1].wait(30)
        answered[number].set()
        return number

    scored = scored_in_batches(outputs(5, 5, 5), last_first, engine())
    assert [(output.token_ids[0], got) for output, got, _ in scored] == [(0, 0), (1, 1), (2, 2)]


@pytest.mark.parametrize("error", [EngineError, DefinitionError])
def test_what_came_before_a_failure_is_kept(error):
    def given():
        yield from outputs(5, 5, 5)[: 1 if error is DefinitionError else 3]
        raise DefinitionError("its prompt is not the reference's")

    def score(output):
        if output.token_ids == [1]:
            raise EngineError("it died")

    scored = scored_in_batches(given(), score, engine())

    assert next(scored)[0].token_ids == [0]
    with pytest.raises(error):
        next(scored)


def test_vllm_gets_a_batch_and_each_output_its_own_scores(workspace):
    texts = ["ready", "reedy", "rowdy", "ruddy"]
    steps = {str(number): {"text": text} for number, text in enumerate(texts, 1)}
    workspace.script(at=steps, score={"sleep": 0.1})
    workspace.write("tasks/free.toml", 'prompt = "Report."\nmax_tokens = 20')
    workspace.run("--repeat", 4, "--warmup-runs", 0, task="free")

    workspace.laneproof("audit", "run", "--reference", "scripted", "--run-dir", "audit")

    stored = [*StoredRun(workspace.folder / "audit").scores()][:4]
    attempts = StoredRun(workspace.folder / "run").attempts()
    assert [scored.key for scored in stored] == [*map(output_key, attempts)]
    doubted = ["".join(t.text for t in scored.tokens if t.likelier) for scored in stored]
    assert doubted == ["", "e", "ow", "ud"]
    assert max(workspace.read_lines("batches.jsonl")) > 1
