"""Finding and killing the soak's own descendants, and no other process."""

import contextlib
import ctypes
import os
import signal
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Servers outlive their parents. This keeps them descendants, and so ours to kill."""
    if ctypes.CDLL(None, use_errno=True).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "prctl failed")


def descendants() -> dict[int, str]:
    """Return the state letter of each process below this one."""
    children: dict[int, dict[int, str]] = {}
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            state, parent = (path / "stat").read_text().rpartition(")")[2].split()[:2]
            children.setdefault(int(parent), {})[int(path.name)] = state
    found: dict[int, str] = {}
    pending = [os.getpid()]
    while pending:
        below = children.get(pending.pop(), {})
        found.update(below)
        pending.extend(below)
    return found


def living() -> list[int]:
    return sorted(pid for pid, state in descendants().items() if state != "Z")


def kind_of(pid: int) -> str:
    with contextlib.suppress(OSError):
        process = Path(f"/proc/{pid}")
        if b"\0IOP_ROLE=" in b"\0" + (process / "environ").read_bytes():
            return "worker"
        if any(os.readlink(fd) == "/dev/fuse" for fd in (process / "fd").iterdir()):
            return "server"
    return "other"


def kill(pid: int) -> None:
    """Kill a descendant. Holding its descriptor first rules out a reused number."""
    with contextlib.suppress(ProcessLookupError):
        handle = os.pidfd_open(pid)
        try:
            if pid in descendants():
                signal.pidfd_send_signal(handle, signal.SIGKILL)
        finally:
            os.close(handle)


def reap() -> None:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
