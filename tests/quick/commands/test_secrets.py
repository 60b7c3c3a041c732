"""Random secrets under random names, in every place that takes a value, through every command."""

import json
import random
import shlex
import string
import tarfile
from pathlib import Path

import pytest
import tomli_w

from laneproof.errors import EngineError
from support import played
from support.played import PlayedEngine, Stage

ALPHABETS = [
    (string.ascii_lowercase, 5, 8),
    (string.ascii_letters + string.digits, 6, 40),
    (string.ascii_letters + string.digits + "+/", 24, 44),
    (string.ascii_lowercase + "!$%*-_.#", 8, 14),
    ("0123456789abcdef", 16, 32),
]
POLICY = "repeat = 2\nlaunches = 1\nprobes = { requests = 10, long = [] }"
SWEEP = {
    "lane": "fast",
    "reference": "plain",
    "tasks": ["status"],
    "probes": ["status"],
    "repeat": 2,
}


class Planter:
    def __init__(self, seed):
        self.rng, self.planted = random.Random(seed), []

    def secret(self, kinds=ALPHABETS):
        letters, shortest, longest = self.rng.choice(kinds)
        self.planted.append(
            "".join(self.rng.choices(letters, k=self.rng.randint(shortest, longest)))
        )
        return self.planted[-1]

    def word(self):
        """A secret that needs no quoting."""
        return self.secret(ALPHABETS[:2])

    def name(self):
        return "".join(self.rng.choices(string.ascii_lowercase, k=7))

    def variable(self):
        return (self.rng.choice(["my_", "vllm_", "ray_"]) + self.name()).upper()

    def like_a_path(self):
        self.planted.append("/k" + "/".join(self.name().title() for _ in range(3)))
        return self.planted[-1]

    def url(self, host):
        return f"https://{host}/{self.word()}/v1?{self.name()}={self.word()}"

    def variables(self):
        values = [
            self.secret(),
            self.like_a_path(),
            f"Authorization=Bearer {self.secret()}",
            json.dumps({self.name(): f"Bearer {self.secret()}"}),
            self.url(f"me:{self.word()}@{self.word()}.example"),
            self.url("127.0.0.1:4318"),
            f"{self.secret()}\n{self.secret()}",
        ]
        like_an_option = {f"{self.name().title()}_host": self.word()}
        return {self.variable(): value for value in values} | like_an_option

    def table(self):
        return {self.name(): self.secret(), self.name(): {self.name(): [self.secret()]}}

    def command(self):
        script = f"serve --{self.name()} {shlex.quote(self.secret())} | tee {self.word()}"
        return [
            *["env", f"{self.variable()}={self.secret()}", "server", self.secret()],
            *["--api-key", self.secret(), self.secret(), "-hft", self.secret()],
            *[f"--{self.name()}={self.secret()}", f"--{self.name()}", self.secret()],
            *["--header", f"X-{self.name()}: {self.secret()}", "--port", "{port}", self.secret()],
            *[f"--{self.name()}", json.dumps(self.table()), "-c", script],
        ]

    def found_in(self, *outputs):
        """Half of a secret is a leak too."""
        texts = [f"{done.stdout}{done.stderr}".encode() for done in outputs]
        for path in (path for path in Path("out").rglob("*") if path.is_file()):
            texts.append(f"{path}\n".encode() + path.read_bytes())
            if path.suffix == ".xz":
                with tarfile.open(path) as archive:
                    texts += [archive.extractfile(each).read() for each in archive if each.isfile()]
        whole = b"\n".join(texts).decode(errors="replace")
        ends = [end for s in self.planted for n in [max(len(s) // 2, 8)] for end in (s[:n], s[-n:])]
        return [whole[max(at - 80, 0) : at + 40] for end in ends if (at := whole.find(end)) >= 0]


class Talkative(Stage):
    """Its engine prints all that it was given."""

    faulty = None

    def start_engine(self, lane, env, log):
        for line in f"{dict(env)}\n{lane.model_dump_json()}\n{shlex.join(lane.command)}".split(
            "\n"
        ):
            log.write(f"Error: {line}\n")
        for line in "\n".join(env.values()).split("\n"):
            log.write(f"{line}\n")
        if lane.name == "dies":
            raise EngineError("the engine died", log=log.error_lines())
        self.quirks[lane.name] = {"slips_every": (1, 0)} if self.faulty in env.values() else {}
        return PlayedEngine(lane, self)


@pytest.fixture
def stage(workspace, monkeypatch):
    stage = Talkative(workspace, monkeypatch)
    monkeypatch.setenv("LANEPROOF_LEDGER", "out/ledger")
    monkeypatch.setattr(played, "IN_PROCESS", stage.context)
    return stage


@pytest.mark.parametrize("seed", range(3))
def test_no_secret_is_written_or_printed(stage, laneproof, monkeypatch, seed):
    plant, write = Planter(seed), stage.workspace.write
    for name, value in (plant.variables() | {"UNRELATED": plant.secret()}).items():
        monkeypatch.setenv(name, value)
    exports = (f"{name}={shlex.quote(value)}\n" for name, value in plant.variables().items())
    write("lanes/env.sh", f"set -x\n# OLD={plant.secret()}\n{''.join(exports)}")
    guilty, stage.faulty = plant.variable(), plant.secret()
    common = {"engine": "vllm-server", "model": "org/model", "extra_body": plant.table()}
    lanes = {
        "plain": common | {"command": plant.command(), "env": {guilty: plant.secret()}},
        "fast": {"extends": "plain", "env_files": ["env.sh"], "options": plant.table()},
        "broken": {"extends": "plain", "env": {guilty: stage.faulty}, "command": plant.command()},
        "dies": {"extends": "fast", "env": plant.variables()},
    }
    for name, lane in lanes.items():
        write(f"lanes/{name}.toml", tomli_w.dumps(lane))
    matrix = {"env": {plant.variable(): [plant.secret(), plant.secret()]}}
    write("sweep.toml", tomli_w.dumps(SWEEP | {"matrix": matrix}))
    write("policy.toml", POLICY)
    flags = [
        f"--option=a.{plant.name()}={plant.secret()}",
        "--option",
        f"b={json.dumps(plant.table())}",
    ]
    short = "--task status --probe none --repeat 2 --min-free-tokens 8"
    commands = {
        "run": ("run --lane fast --task status --repeat 4", 0),
        "hosted": (
            f"run --lane fast --task status --repeat 2 --base-url {plant.url('a.example')}",
            0,
        ),
        "died": ("run --lane dies --task status", 4),
        "audit": ("audit out/run --reference plain --min-free-tokens 8", 0),
        "promoted": ("promote fast --reference plain --task status --policy policy.toml", 0),
        "sweep": ("sweep sweep.toml", 0),
        "compare": (f"compare broken plain {short}", 1),
        "refused": ("promote broken --reference plain --task status --policy policy.toml", 1),
        "bisect": (f"bisect plain broken {short} --max-requests 8", 0),
    }

    outputs = []
    for folder, (command, status) in commands.items():
        outputs.append(laneproof(*command.split(), *flags, "--run-dir", f"out/{folder}"))
        assert outputs[-1].status == status, outputs[-1].stdout + outputs[-1].stderr
        outputs.append(laneproof("export", f"out/{folder}", "--format", "markdown"))
        outputs.append(laneproof("export", f"out/{folder}", "--format", "junit"))
    for command in [
        "export out/sweep --format csv",
        "export out/promoted --format localmaxxing",
        "report out/promoted",
        "status --verify",
        "status --json",
        "list lanes --json",
        "doctor fast --json",
        "doctor dies",
        "bisect fast dies --dry-run",
        "promote fast --reference plain --dry-run --json",
        "sweep sweep.toml --dry-run --json",
        "run --resume out/died",
    ]:
        outputs.append(laneproof(*command.split()))
    Path("runs").rename("out/doctor")

    assert [done for done in outputs if "Traceback" in done.stderr or "Usage" in done.stderr] == []
    assert stage.workspace.read_json("out/bisect/bisection.json")["guilty"] == [f"env.{guilty}"]
    assert plant.found_in(*outputs) == []


LANES = [
    '[env]\nNAME = "{0}',
    "[env]\nNAME = {0}",
    "[env]\nNAME: {0}",
    "[env]\n{0}",
    '[env]\nNAME = "a"\nNAME = "{0}"',
    '[env]\nNAME = ["{0}"]',
    'env = "NAME={0}"',
    'options = "--name {0}"',
    'command = [\n"server",\n"--name" "{0}",\n]',
    'command = "server --name \'{0}"',
    'base_url = "https://me:{0}/x@host"',
    'base_url = "https://me:{0}@host"',
    'base_url = "host/?sig={0}"',
    'engine = "openai"\nbase_url = "http://127.0.0.1:9"\napi_key_env = "{0}"',
]
SCRIPTS = [
    "NAME = {0}",
    "NAME=two {0}",
    "set -u\nNAME=a${0}",
    "NAME={0}(",
    "export NAME=a 1{0}",
    "export NAME=Basic a1{0}=",
    "NAME=first\nA1b{0}==",
    "set -x\nNAME=$(echo {0})\necho $NAME\nexit 1",
]


@pytest.mark.parametrize("mistake", [*LANES, *SCRIPTS])
def test_no_message_about_a_broken_file_holds_its_secret(stage, laneproof, mistake):
    plant, outputs = Planter(mistake), []
    for _ in range(3):
        text = mistake.format(plant.word())
        stage.workspace.write("lanes/env.sh", text)
        lane = text if mistake in LANES else 'env_files = ["env.sh"]'
        stage.workspace.write("lanes/slip.toml", f'extends = "plain"\n{lane}')
        outputs.append(laneproof("run", "--lane", "slip", "--task", "status", "--json"))
    assert {done.status for done in outputs} == {2}
    assert plant.found_in(*outputs, laneproof("list", "lanes")) == []


@pytest.mark.parametrize(
    "slip", ["--option {}", "--base-url https://me:{}@host", "--option name {}", "--option a=1 {}"]
)
def test_no_message_about_a_flag_holds_its_secret(stage, laneproof, slip):
    plant = Planter(slip)
    done = laneproof("run", "--task", "status", *slip.format(plant.word()).split(), "--json")
    assert (done.status, plant.found_in(done)) == (2, [])
