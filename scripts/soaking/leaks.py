"""Nothing is left that should have gone, and no secret is where it should not be."""

import os
import time
from pathlib import Path

from .processes import living
from .project import IGNORED, SECRETS, Project, require

MARK = "hunter2"
CARELESS = "echo notes/ > .gitignore; echo PORT=2 >> .env"


def holders(text: str, directory: Path) -> list[str]:
    files = [it for it in directory.rglob("*") if it.is_file()]
    return [str(it) for it in files if text.encode() in it.read_bytes()]


def check_secrets(project: Project, number: int) -> None:
    """Have tasks drop the ignore rules and edit the secret, then search all that can be shared."""
    for task, script in [(f"careless-{number}", CARELESS), (f"next-{number}", "echo X=1 >> .env")]:
        project.iop("task", "new", task)
        project.iop("task", "exec", task, "--", "sh", "-ec", script)
        project.by_hand[task] = set()
        project.attempt(project.binary, "task", "submit", task)
        project.attempt(project.binary, "integrate")
        if any(it["id"] == task and it["state"] != "landed" for it in project.status()):
            project.iop("task", "discard", task, "--yes")
    branched = project.attempt(project.binary, "branch", f"soak-{number}")
    project.counts["branches searched for secrets"] += branched.returncode == 0
    (project.workspace / ".gitignore").write_text(IGNORED)

    exports, task = project.root / "exports", f"export-{number}"
    plan = project.root / f"{task}.toml"
    plan.write_text(f"[[task]]\nid = '{task}'\nrun = '{CARELESS}'\n")
    project.iop("run", str(plan), "--export", str(exports))
    project.by_hand[task] = set()
    project.iop("task", "discard", task, "--yes")

    found = holders(MARK, exports) + holders(MARK, project.state() / "changes")
    for repository in [project.workspace, project.root / "remote"]:
        objects = project.call(
            "git", "-C", repository, "cat-file", "--batch-all-objects", "--batch"
        )
        found += [str(repository)] * (MARK in objects)
    found += holders(SECRETS["key.pem"], project.state() / "store")
    require(not found, f"a secret is in {found}")
    for file, text in SECRETS.items():
        require((project.workspace / file).read_text() == text, f"{file} was changed")


def check_remains(project: Project) -> None:
    state = project.state()
    require(not project.mounts(), f"mounts are left: {project.mounts()}")
    give_up = time.monotonic() + 10
    while living() and time.monotonic() < give_up:
        time.sleep(0.1)
    require(not living(), f"processes are left: {living()}")
    # gc spares for an hour what may be in the making, so let that hour pass.
    for path in [*state.glob("*"), *state.glob("*/*")]:
        os.utime(path, (0, 0), follow_symlinks=False)
    project.iop("gc", "--older-than", "0s")
    parts = ["views", "layers", "tmp", "changes", "tasks"]
    left = [path for part in parts for path in (state / part).iterdir()]
    left += [*state.rglob(".tmp*"), *(project.root / "tmp").iterdir()]
    require(not left, f"files are left: {[str(path) for path in left]}")
