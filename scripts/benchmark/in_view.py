"""A real project's edit, build and test in fresh views, beside warm plain copies."""

import shlex
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from .measure import Table, sh
from .real import Project
from .tools import Iop, Native

CROWD = 4


def in_view(table: Table, projects: list[Path]) -> None:
    for path in projects:
        measure(table, Project(path))


def measure(table: Table, project: Project) -> None:
    project.reset(cold=False)
    work = f"export STAMP=stamp$(date +%s%N); {project.work(0)} && {project.kind.test}"
    native, tool = Native(project.path), Iop(project.path)
    copies, views = native.make(CROWD), tool.make(CROWD + 1)

    def in_copy(copy: Path) -> None:
        """At the workspace's path, as a task is, since caches are keyed by it."""
        scratch = f"export TMPDIR={copy}.tmp; mkdir -p $TMPDIR"
        powerless = f"setpriv --inh-caps=-all --ambient-caps=-all sh -ec {shlex.quote(work)}"
        inside = f'{scratch}; mount --bind {copy} "$PWD"; cd "$PWD"; {powerless}'
        sh(f"unshare -Ucm --keep-caps sh -ec {shlex.quote(inside)}", project.path)

    def in_task(view: Path) -> None:
        tool.iop(f"task exec {view.parent.name} -- sh -ec {shlex.quote(work)}")

    at_once(in_copy, copies)
    for column, run, places in [
        ("plain copy", in_copy, copies[:1]),
        ("view", in_task, views[:1]),
        (f"{CROWD} plain copies", in_copy, copies),
        (f"{CROWD} views", in_task, views[1:]),
    ]:
        sh("sync")
        table.time(project.path.name, column, partial(at_once, run, places))
    native.close()
    tool.close()


def at_once(run: Callable[[Path], None], places: list[Path]) -> None:
    with ThreadPoolExecutor(len(places)) as pool:
        list(pool.map(run, places))
