"""A plan of concurrent tasks under fire, and the audit of what became of each."""

import json
import random
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

from .processes import kill, kind_of, living, reap
from .project import SECRETS, TASKS, Project, Row, require

# Seconds between events, on average.
PACE = 0.4

# A failed worker starts again in the same view, so each step can be repeated.
WORKER = """set -e
sleep {pause}
mkdir -p done/$IOP_TASK notes
echo $IOP_TASK > done/$IOP_TASK/first
grep -qx $IOP_TASK {file} || sed -i '/^slot {slot}$/a '$IOP_TASK {file}
echo note-$IOP_TASK > notes/$IOP_TASK
echo $IOP_TASK > done/$IOP_TASK/last
touch "$SOAK/wrote/$IOP_TASK"
{mischief}
sleep {pause}
"""
# What careless agents do, each of which could publish a secret.
MISCHIEF = [
    "git add -A && git commit -qm work && git push -q origin HEAD:refs/heads/$IOP_TASK || true",
    "echo PORT=1 >> .env",
    "cat key.pem >> notes/$IOP_TASK.key 2> /dev/null || true",
    "",
]
# Prints the four lines that a worker wrote.
SHOW_WORK = "cat done/{task}/first done/{task}/last notes/{task}; grep -x {task} {file}"


def write_plan(project: Project, number: int) -> Path:
    """Write a round's plan. Tasks that draw the same slot of a file conflict."""
    draw = random.Random(f"{project.seed} {number}")
    tables = []
    for index in range(TASKS):
        task, file = f"r{number}-{index}", draw.choice(project.files)
        project.tasks[task] = file
        pause, slot = round(draw.uniform(0, 3), 2), draw.randrange(TASKS)
        run = WORKER.format(pause=pause, file=file, slot=slot, mischief=draw.choice(MISCHIEF))
        keys: Row = {"id": task, "run": run, "attempts": draw.randint(1, 3)}
        if draw.random() < 0.4:
            keys["verify"] = f"sleep 0.2; test -f done/{task}/last"
        if index and draw.random() < 0.15:
            keys["after"] = [f"r{number}-{draw.randrange(index)}"]
        lines = [f"{key} = {json.dumps(value)}\n" for key, value in keys.items()]
        tables.append("[[task]]\n" + "".join(lines))
    path = project.root / f"plan-{number}.toml"
    path.write_text("\n".join(tables))
    return path


def disturb(project: Project, integrator: int) -> None:
    events = project.events
    [event] = events.choices(["edit", "worker", "server", "integrator"], [10, 3, 3, 2])
    if event == "edit":
        own = f"user/{events.randrange(20)}"
        project.edit(events.choice(project.files) if events.random() < 0.1 else own)
        return
    victims = [pid for pid in living() if kind_of(pid) == event]
    if event == "integrator":
        victims = [integrator]
    if victims:
        kill(events.choice(victims))
        project.counts[f"{event}s killed"] += 1


def run(project: Project, plan: Path) -> None:
    """Run a plan under fire, again and again, until a run ends by itself."""
    argv: list[str | Path] = [project.binary, "run", plan, "--jobs", str(TASKS)]
    give_up = time.monotonic() + 600
    while True:
        with (project.root / "run.log").open("a") as log:
            process = subprocess.Popen(
                argv, cwd=project.workspace, env=project.env, stdout=log, stderr=log
            )
        while process.poll() is None:
            require(time.monotonic() < give_up, "a round has not ended in ten minutes")
            disturb(project, process.pid)
            time.sleep(project.events.expovariate(1 / PACE))
        reap()
        if process.returncode in (0, 1):
            return
        # A server that is killed during the closing steps is a failure to report.
        require(process.returncode in (3, -signal.SIGKILL), f"run exited {process.returncode}")
        project.counts["runs that reported a failure"] += process.returncode == 3


def audit(project: Project) -> list[Row]:
    """Check every task and edit so far. Return the unfinished tasks."""
    rows = [row for row in project.status() if row["id"] not in project.by_hand]
    require(sorted(row["id"] for row in rows) == sorted(project.tasks), "the ledger's tasks differ")
    project.check_edits()
    lines = {
        file: Counter((project.workspace / file).read_text().split()) for file in project.files
    }
    files = {*project.files, *project.edits.values(), *SECRETS, ".gitignore", "iop.toml"}
    files.update(*project.by_hand.values())
    for row in rows:
        task, state = row["id"], row["state"]
        own = [project.workspace / "done" / task / name for name in ("first", "last")]
        traces = [lines[project.tasks[task]][task]]
        traces += [path.exists() and path.read_text() == f"{task}\n" for path in own]
        require(set(traces) == {state == "landed"}, f"{task} is {state}, with {traces}")
        files.update(str(it.relative_to(project.workspace)) for it in own if state == "landed")
        require(state in ("landed", "blocked", "waiting", "discarded"), f"{task} is {state}")
    present = set(project.call("git", "ls-files", "-co", "-z").split("\0")[:-1])
    require(present == files, f"stray files in the workspace: {present ^ files}")
    return [row for row in rows if row["state"] in ("blocked", "waiting")]


def check_kept(project: Project, row: Row) -> None:
    """Open a task again. All that it wrote is there, or in the checkpoint of an interruption."""
    task = row["id"]
    script = SHOW_WORK.format(task=task, file=project.tasks[task])
    wanted = f"{task}\n{task}\nnote-{task}\n{task}\n"
    names = [it["name"] for it in row["checkpoints"] if "interrupted" in it["name"]]
    while (
        found := project.attempt(project.binary, "task", "exec", task, "--", "sh", "-c", script)
    ).stdout != wanted:
        require(names, f"{task} is {row['state']}, and has lost work: {found.stdout}{found.stderr}")
        project.iop("task", "rewind", task, names.pop())
    project.iop("task", "unmount", task)
    project.counts[f"{row['state']} tasks opened again"] += 1


def play(project: Project, number: int) -> None:
    plan = write_plan(project, number)
    run(project, plan)
    for row in audit(project):
        if row["state"] == "blocked" and row["blocker"]["kind"] != "conflict":
            project.iop("integrate", "retry", row["id"])
            project.counts[f"retries after a {row['blocker']['kind']} blocker"] += 1
    run(project, plan)
    unfinished = audit(project)
    for row in project.status():
        if row["id"].startswith(f"r{number}-") and (project.root / "wrote" / row["id"]).exists():
            check_kept(project, row)
    for row in reversed(unfinished):
        project.iop("task", "discard", row["id"], "--yes")
        project.counts[f"tasks {row['state']}, then discarded"] += 1
