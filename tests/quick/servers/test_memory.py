"""Peak memory, of processes and of their GPUs."""

import sys

import pytest

from laneproof.processes.log import Log
from laneproof.processes.memory import PeakMemory, drm_bytes
from laneproof.processes.remote import ProcessTree
from support.workspace import wait_until

MIB = 1 << 20


def fdinfo(*lines, client=1, device="0000:03:00.0"):
    return "\n".join(["pos:\t0", f"drm-client-id:\t{client}", f"drm-pdev:\t{device}", *lines, ""])


@pytest.mark.parametrize(
    "lines",
    [
        ["drm-resident-system:\t9 MiB", "drm-total-vram0:\t7 MiB", "drm-resident-vram0:\t2 MiB"],
        ["drm-resident-local0:\t1024 KiB", "drm-resident-local1:\t1048576"],
        ["drm-memory-vram:\t2048 KiB", "drm-memory-gtt: \t512 KiB"],
        ["drm-memory-vram:\t2048 KiB", "drm-resident-vram:\t2 MiB"],
    ],
    ids=["xe", "i915", "old amdgpu", "amdgpu"],
)
def test_only_what_is_resident_on_the_gpu_counts(lines):
    assert drm_bytes([fdinfo(*lines)]) == 2 * MIB


def test_a_client_counts_once_on_each_device():
    line = "drm-resident-vram0:\t1 MiB"
    others = [fdinfo(line, client=2), fdinfo(line, device="0000:04:00.0"), "pos:\t0\n"]
    assert drm_bytes([fdinfo(line), fdinfo(line), *others]) == 3 * MIB


def test_the_memory_of_a_grandchild_counts():
    hog = "import time; held = b'x' * (64 << 20); print('holding', flush=True); time.sleep(100)"
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {hog!r}])"
    log = Log()
    tree = ProcessTree([sys.executable, "-c", parent], {}, log)
    try:
        wait_until(log.last_lines)
        with PeakMemory(tree.pid) as peak:
            wait_until(lambda: peak.host_bytes)
    finally:
        tree.stop()
    assert peak.host_bytes > 64 * MIB
    assert peak.gpu_bytes is None


def test_the_memory_of_somebody_elses_server_is_unknown():
    with PeakMemory(None) as peak:
        pass
    assert (peak.host_bytes, peak.gpu_bytes) == (None, None)
