"""The `laneproof` command, in forks of a process that has imported it. That saves a second each."""

import atexit
import gc
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from importlib import import_module
from pathlib import Path

_PRELOADED = ["api", "cli.main", "reports.formats.html", "reports.progress", "reports.promotion"]
_PRELOADED += ["reports.sweep", "reports.grammar", "reports.suite", "sweep.driver", "bisect.driver"]
_READ_AT_START = ("PYTHON", "LANG", "LC_", "HF_", "HOME", "OMP_")


def _at_start(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}


class Forks:
    def __init__(self):
        self._env, self._parent, self._turn = dict(os.environ), None, threading.Lock()
        atexit.register(self._stop)

    def suits(self, env):
        return _at_start(env) == _at_start(self._env) and not self._turn.locked()

    def run(self, arguments, cwd, env):
        """Its exit status, standard output and standard error."""
        with self._turn, tempfile.TemporaryDirectory() as folder:
            self._parent = self._parent or subprocess.Popen(
                [sys.executable, "-P", __file__],
                env=self._env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                process_group=0,
            )
            streams = [f"{folder}/out", f"{folder}/err"]
            try:
                job = json.dumps([arguments, str(cwd), env, streams], default=str)
                print(job, file=self._parent.stdin, flush=True)
                status = int(self._parent.stdout.readline())
            except BaseException:  # as at a test's timeout
                self._stop()
                raise
            return status, *(Path(stream).read_text() for stream in streams)

    def _stop(self):
        if parent := self._parent:
            self._parent = None
            with suppress(ProcessLookupError), parent:
                os.killpg(parent.pid, signal.SIGKILL)


def _checker(tasks, model=None):
    """A test's own validators, and any that opens a page, get the real process."""
    from laneproof.checks.checker_process import CheckerProcess
    from laneproof.definitions.suite import BUILT_IN
    from support.played import InProcessChecker

    built_in = {path.read_text() for path in (BUILT_IN / "validators").glob("*.py")}
    if all(use.file.text in built_in for task in tasks for use in task.validators):
        checker = InProcessChecker(tasks, model)
        if not any(each.pages_opened for each in checker.checkers.values()):
            return checker
    return CheckerProcess(tasks, model)


def _serve():
    from laneproof.runner.context import Context

    sys.path.append(str(Path(__file__).parents[1]))
    import_module("support.played")
    for name in _PRELOADED:
        import_module(f"laneproof.{name}")
    context = Context(start_checker=_checker)
    gc.freeze()
    for line in sys.stdin:
        if child := os.fork():
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
            continue
        arguments, cwd, env, streams = json.loads(line)
        os.chdir(cwd)
        os.environ.clear()
        os.environ.update(env)
        for number, path in enumerate([os.devnull, *streams]):
            os.dup2(opened := os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND), number)
            os.close(opened)
        sys.argv[1:], sys.path[:0] = arguments, [cwd]
        import_module("laneproof.cli.main").main(context)


if __name__ == "__main__":
    _serve()
