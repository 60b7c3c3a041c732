"""The most memory that a tree of processes held, and how much of each GPU's is in use."""

import contextlib
import re
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import psutil
import pynvml

_INTERVAL_S = 2
# The kernel's DRM accounting: "vram" for Intel's xe and for AMD, "local" for Intel's i915.
_DRM_CLIENT = re.compile(r"^drm-(?:pdev|client-id):\s*(\S+)", re.MULTILINE)
_DRM_MEMORY = re.compile(
    r"^drm-(?:resident|memory)-((?:vram|local)\d*):\s*(\d+) ?(KiB|MiB|)$", re.MULTILINE
)
_UNITS = {"": 1, "KiB": 1 << 10, "MiB": 1 << 20}


class PeakMemory:
    """Watches the descendants of `pid`. A figure that cannot be read stays None."""

    def __init__(self, pid: int | None) -> None:
        self.host_bytes: int | None = None
        self.gpu_bytes: int | None = None
        self._pid = pid
        self._done = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        self._watcher.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._watcher.join(_INTERVAL_S)

    def _watch(self) -> None:
        if self._pid is None:
            return
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
        self._sample()
        while not self._done.wait(_INTERVAL_S):
            self._sample()
        self._sample()

    def _sample(self) -> None:
        with contextlib.suppress(psutil.Error, OSError):
            descendants = psutil.Process(self._pid).children(recursive=True)
            pids = {member.pid for member in descendants}
            host = sum(map(_resident_bytes, descendants))
            gpu = _nvidia_bytes(pids) + drm_bytes(_gpu_handles(pids))
            self.host_bytes = max(host, self.host_bytes or 0) or None
            self.gpu_bytes = max(gpu, self.gpu_bytes or 0) or None


def _resident_bytes(process: psutil.Process) -> int:
    try:
        return int(process.memory_info().rss)
    except psutil.Error:  # one that has just gone must not cost the others their sample
        return 0


def _nvidia_bytes(pids: set[int]) -> int:
    try:
        devices = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        users = [
            u for device in devices for u in pynvml.nvmlDeviceGetComputeRunningProcesses(device)
        ]
    except pynvml.NVMLError:
        return 0
    return sum(user.usedGpuMemory or 0 for user in users if user.pid in pids)


def gpus_used_bytes() -> dict[str, int]:
    """By anyone, on each of NVIDIA's and AMD's GPUs."""
    used = {}
    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        for index in range(pynvml.nvmlDeviceGetCount()):
            device = pynvml.nvmlDeviceGetHandleByIndex(index)
            used[f"GPU {index}"] = int(pynvml.nvmlDeviceGetMemoryInfo(device).used)
    for file in Path("/sys/class/drm").glob("card*/device/mem_info_vram_used"):
        with contextlib.suppress(OSError, ValueError):
            used[file.parents[1].name] = int(file.read_text())
    return used


def _gpu_handles(pids: set[int]) -> list[str]:
    infos = []
    for pid in pids if Path("/dev/dri").exists() else ():
        for link in Path(f"/proc/{pid}/fd").glob("*"):
            with contextlib.suppress(OSError):
                if link.readlink().is_relative_to("/dev/dri"):
                    infos.append(Path(f"/proc/{pid}/fdinfo/{link.name}").read_text())
    return infos


def drm_bytes(fdinfos: Iterable[str]) -> int:
    """A client counts once, however many descriptors and processes share it."""
    # By region too: AMD gives each under an old name and a new one.
    regions = {
        (*_DRM_CLIENT.findall(info), region): int(size) * _UNITS[unit]
        for info in fdinfos
        for region, size, unit in _DRM_MEMORY.findall(info)
    }
    return sum(regions.values())
