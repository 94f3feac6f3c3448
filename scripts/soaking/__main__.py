"""Run rounds of concurrent tasks and commands while killing processes and editing the workspace.

Each round ends with an audit: a task has landed whole and once, or has left no trace; all that
it wrote can be opened again; every edit of the user's is there; and no secret has left its file.
The seed fixes the plans and the choice of events; their timing is the machine's.
"""

import argparse
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from . import crowd, leaks, plans
from .processes import adopt_orphans
from .project import Project, SoakError, build


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("seconds", type=float, nargs="?", default=600, help="default: 600")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--binary", type=Path, help="default: a release build of this checkout")
    options = parser.parse_args()
    project = Project((options.binary or build()).resolve(), options.seed)
    adopt_orphans()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    start, rounds = time.monotonic(), 0
    try:
        project.prepare()
        while not rounds or time.monotonic() - start < options.seconds:
            plans.play(project, rounds)
            crowd.play(project, rounds)
            leaks.check_secrets(project, rounds)
            if rounds % 2:
                project.commit()
            rounds += 1
            print(f"round {rounds} is sound, at {time.monotonic() - start:.0f}s", flush=True)
        plans.audit(project)
        project.counts["tasks landed"] = sum(row["state"] == "landed" for row in project.status())
        leaks.check_remains(project)
    except (SoakError, subprocess.TimeoutExpired) as error:
        print(f"FAILED: {error}\nThe evidence is in {project.root}", file=sys.stderr)
        return 1
    finally:
        project.stop()
        for what, count in sorted(project.counts.items()):
            print(f"{count:6}  {what}")
    shutil.rmtree(project.root)
    print(f"passed, with seed {options.seed}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
