"""Checkpoints, rewinds and forks, on views that hold much."""

from functools import partial
from pathlib import Path

from . import linux
from .commands import generate
from .measure import Table, sh, warm
from .tools import Iop

FORKS = 8
DEPTH = 50


def install(files: int) -> str:
    """A script that fills `node_modules` with files of about 2 KiB, a hundred to a directory."""
    return f"""for n in $(seq {files // 100}); do mkdir -p node_modules/$n
        seq ${{n}}00000 ${{n}}24999 | split -l 250 - node_modules/$n/f; done"""


def project() -> Path:
    workspace = generate("checkpoints", 50, 10)
    sh("echo node_modules > .git/info/exclude", workspace)
    return workspace


def checkpoints(table: Table) -> None:
    linux.prepare()
    build = "echo >> lib/sort.c; make O=build -j2 lib/ >/dev/null"
    operations(table, "Linux, built", linux.TREE, build)
    operations(table, "70,000 files installed", project(), install(70_000))
    operations(table, "100,000 files changed", project(), install(100_000))
    depth(table, project(), install(20_000))


def operations(table: Table, column: str, workspace: Path, work: str) -> None:
    warm(workspace)
    tool = Iop(workspace)
    view = tool.make(1)[0]
    tool.run(view, work)

    def time(row: str, arguments: str, count: int = 1) -> None:
        sh("sync")
        before = tool.disk()
        table.time(row, column, partial(tool.iop, arguments))
        table.add(f"{row}: KiB{' each' * (count > 1)}", column, (tool.disk() - before) / count)

    time("checkpoint", "task checkpoint v0 built")
    tool.run(view, "echo > mistake")
    time("checkpoint after one more edit", "task checkpoint v0")
    time("rewind", "task rewind v0 built")
    tool.run(view, "test ! -e mistake")
    time("one fork", "task fork v0 one --at built")
    forks = [f"f{number}" for number in range(FORKS)]
    time(f"{FORKS} forks", f"task fork v0 {' '.join(forks)} --at built", FORKS)
    listing = "find . -name .git -prune -o -type f -printf '%p %s %i %T@\\n' | sort | cksum"
    fork = Path(tool.iop("task path f0").strip())
    assert tool.run(fork, listing) == tool.run(view, listing)
    tool.iop(f"task discard --yes one {' '.join(forks)}")
    tool.close()


def depth(table: Table, workspace: Path, work: str) -> None:
    tool = Iop(workspace)
    view = tool.make(1)[0]
    tool.run(view, work)

    def grep(checkpoints: int) -> None:
        # A new mount has nothing cached, so that the server answers.
        tool.iop("task unmount v0; iop-agent task mount v0")
        search = partial(tool.run, view, "grep -rl --exclude-dir=.git 24999 . | wc -l")
        table.time(f"`grep -r` at depth {checkpoints}", "20,000 files installed", search)

    grep(0)
    for number in range(1, DEPTH + 1):
        tool.run(view, f"echo >> node_modules/{number}/faa")
        tool.iop("task checkpoint v0")
    grep(DEPTH)
    tool.close()
