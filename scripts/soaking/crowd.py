"""Several commands at once on one task, while they and its server are killed."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from .processes import kill, kind_of, living, reap
from .project import Project, require

SECONDS = 8
COMMANDS = ["sync", "sync", "path", "diff", "show", "checkpoint", "mount", "unmount"]
# Fails outside the real view, where it leaves a trace if it can.
WRITE = "test -f {file} || touch outside; echo {line} >> {file}.own; echo {line} >> notes/{task}"


def play(project: Project, number: int) -> None:
    task, file = f"crowd-{number}", f"user/crowd-{number}"
    (project.workspace / file).write_text("first\n" + "-\n" * 10)
    project.edit(file)
    project.iop("task", "new", task)
    start = f"sed -i 1s/first/task/ {file}; mkdir -p notes; touch {file}.own notes/{task}"
    project.iop("task", "exec", task, "--", "sh", "-ec", start)
    over = threading.Event()

    def attempt(*arguments: str) -> bool:
        done = project.attempt(project.binary, *arguments)
        require("panicked" not in done.stderr, f"{arguments} panicked: {done.stderr}")
        return done.returncode == 0

    def write(name: str) -> list[str]:
        """Return the lines whose command succeeded."""
        written, count, draw = [], 0, random.Random(f"{project.seed} {task} {name}")
        while not over.wait(draw.uniform(0, 0.5)):
            count += 1
            script = WRITE.format(file=file, line=f"{name}-{count}", task=task)
            if attempt("task", "exec", task, "--", "sh", "-ec", script):
                written.append(f"{name}-{count}")
        return written

    def meddle(name: str) -> list[str]:
        """Return the commands that succeeded."""
        passed, draw = [], random.Random(f"{project.seed} {task} {name}")
        while not over.wait(draw.uniform(0, 0.1)):
            command = draw.choice([*COMMANDS, "status", "gc"])
            if attempt(*(["task", command, task] if command in COMMANDS else [command])):
                passed.append(command)
        return passed

    with ThreadPoolExecutor(5) as pool:
        writers = [pool.submit(write, name) for name in "ab"]
        meddlers = [pool.submit(meddle, name) for name in "cde"]
        try:
            end = time.monotonic() + SECONDS
            while time.monotonic() < end:
                time.sleep(project.events.expovariate(4))
                disturb(project, file)
        finally:
            over.set()
    reap()
    written = {line for writer in writers for line in writer.result()}
    project.counts["writes beside other commands"] += len(written)
    project.counts["syncs beside other commands"] += sum(
        it.result().count("sync") for it in meddlers
    )

    mounts = project.mounts()
    require(len(mounts) == len(set(mounts)), f"mounts are stacked: {mounts}")
    project.iop("task", "sync", task)
    project.iop("task", "submit", task)
    project.iop("integrate")
    project.by_hand[task] = {f"{file}.own"}
    project.check_edits()
    require((project.workspace / file).read_text().startswith("task\n"), f"{task} lost its edit")
    notes = project.iop("task", "exec", task, "--", "cat", f"notes/{task}")
    project.iop("task", "unmount", task)
    for text in [(project.workspace / f"{file}.own").read_text(), notes]:
        lines = text.split()
        require(written <= set(lines), f"{task} has lost {written - set(lines)}")
        require(len(lines) == len(set(lines)), f"{task} has a line twice")


def disturb(project: Project, file: str) -> None:
    [event] = project.events.choices(["edit", "server", "other"], [4, 1, 2])
    if event == "edit":
        project.edit(file)
    elif victims := [pid for pid in living() if kind_of(pid) == event]:
        kill(project.events.choice(victims))
        project.counts["servers killed" if event == "server" else "commands killed"] += 1
