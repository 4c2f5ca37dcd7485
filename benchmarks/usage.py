"""What processes use: CPU time and memory. Linux only."""

import re
import time
from contextlib import suppress
from pathlib import Path

import psutil


def cpu_seconds(pid: int) -> float:
    """The CPU time of a process and its descendants, living or reaped."""
    root = psutil.Process(pid)
    times = root.cpu_times()
    total = times.children_user + times.children_system
    for process in (root, *root.children(recursive=True)):
        with suppress(OSError):
            # The id that clock_getcpuclockid(3) gives. It counts nanoseconds, where /proc counts hundredths.
            total += time.clock_gettime(~process.pid << 3 | 2)
    return total


def resident_mb(pid: int) -> float:
    return psutil.Process(pid).memory_info().rss / 1e6


def family_resident_mb(pid: int) -> float:
    """The most that a process has had resident, with what its child processes have now."""
    total = peak_mb(pid)
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError, psutil.Error):
            total += sum(resident_mb(int(child)) for child in children.read_text().split())
    return total


def reset_peak(pid: int) -> None:
    Path(f"/proc/{pid}/clear_refs").write_text("5")


def peak_mb(pid: int) -> float:
    """The most that has been resident since `reset_peak`."""
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kibibytes) * 1024 / 1e6
