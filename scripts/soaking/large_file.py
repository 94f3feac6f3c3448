"""Take a large file from pin to landing to undo, and report each process's private memory."""

import argparse
import contextlib
import os
import random
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from .processes import adopt_orphans, kind_of, living
from .project import Project, build, require

LIMIT_MIB = 200
STEPS = [
    ["task", "new", "big"],
    ["task", "exec", "big", "--", "sh", "-c", "echo more >> large"],
    ["status"],
    ["task", "diff", "big", "--stat"],
    ["task", "submit", "big"],
    ["integrate", "--verify", "tail -c 5 large | grep -qx more"],
    ["integrate", "undo", "big"],
]


def measure(project: Project, step: list[str]) -> dict[str, int]:
    """Run a command. Return the most anonymous and shared memory, in MiB, by kind of process."""
    peaks: dict[str, int] = {}
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(project.iop, *step)
        while wait([running], timeout=0.25).not_done:
            for pid in living():
                with contextlib.suppress(OSError, KeyError):
                    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
                    fields = {line.split(":")[0]: line.split()[1:] for line in lines}
                    name = "server" if kind_of(pid) == "server" else fields["Name"][0]
                    used = sum(int(fields[key][0]) for key in ["RssAnon", "RssShmem", "VmSwap"])
                    peaks[name] = max(peaks.get(name, 0), used >> 10)
        running.result()
    return peaks


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/large-file", description=__doc__)
    parser.add_argument("mib", type=int, nargs="?", default=4096, help="default: 4096")
    parser.add_argument("--sparse", action="store_true", help="fill only every 64th MiB")
    parser.add_argument("--committed", action="store_true", help="commit it before each pin")
    parser.add_argument("--binary", type=Path, help="default: a release build of this checkout")
    options = parser.parse_args()
    project = Project((options.binary or build()).resolve(), 1)
    project.patience = 3600
    adopt_orphans()
    large, most = project.workspace / "large", 0
    try:
        project.prepare()
        with large.open("wb") as out:
            for mib in range(0, options.mib, 64 if options.sparse else 1):
                os.pwrite(out.fileno(), random.randbytes(1 << 20), mib << 20)
            out.truncate(options.mib << 20)
        before = subprocess.check_output(["cksum", large])
        for step in STEPS:
            if options.committed and step[1:2] in (["new"], ["undo"]):
                project.commit()
            peaks = measure(project, step)
            most = max([most, *peaks.values()])
            shown = ", ".join(f"{name} {mib} MiB" for name, mib in sorted(peaks.items()))
            print(f"{' '.join(step[:2]):20}{shown}", flush=True)
            if "--verify" in step:
                require(large.stat().st_size == (options.mib << 20) + 5, "it has not landed")
        require(subprocess.check_output(["cksum", large]) == before, "it is not undone")
    finally:
        project.stop()
        shutil.rmtree(project.root)
    print(f"the most was {most} MiB, and the limit is {LIMIT_MIB}")
    return int(most >= LIMIT_MIB)


if __name__ == "__main__":
    sys.exit(main())
