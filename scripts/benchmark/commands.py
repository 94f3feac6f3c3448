"""Each of iop-agent's commands, on a small repository and on any others."""

import subprocess
from functools import partial
from pathlib import Path

from .measure import ROOT, Table, sh, warm
from .tools import Iop, Native


def generate(name: str, files: int, each_directory: int = 100) -> Path:
    """A repository of small, different files. It is kept for the next run."""
    tree = ROOT / name
    if not (tree / ".git" / "index").exists():
        sh(f"rm -rf {tree}; git init -q -b main {tree}")
        stream = ["commit refs/heads/main\ncommitter bench <bench@example.com> 0 +0000\ndata 0\n"]
        for number in range(files):
            path, text = f"d{number // each_directory}/f{number}", f"file {number}\n" * 20
            stream.append(f"M 644 inline {path}\ndata {len(text)}\n{text}")
        fast_import = ["git", "fast-import", "--quiet"]
        subprocess.run(fast_import, cwd=tree, input="".join(stream), text=True, check=True)
        sh("git -c checkout.workers=0 reset -q --hard; sleep 1; git status", tree)
    return tree


def commands(table: Table, workspaces: list[Path]) -> None:
    for workspace in [generate("50-files", 50, 10), *workspaces]:
        measure(table, workspace)


def measure(table: Table, workspace: Path) -> None:
    column, copy, tool = workspace.name, Native(workspace), Iop(workspace)

    def time(row: str, arguments: str) -> None:
        table.time(row, column, partial(tool.iop, arguments))

    warm(workspace)
    table.time("`cp -a`, to compare", column, partial(copy.make_one, copy.home / "copy"))
    copy.close()
    time("`task new`, first pin", "task new --defer a")
    sh("sync; sleep 0.1")
    time("`task new`, later", "task new --defer b")
    time("`run` of one task", "run -t 'echo > bench-1'")
    time("`run` of one task, with verify", "run --verify 'test -e bench-2' -t 'echo > bench-2'")
    time("`run --tries 3`", "run --tries 3 -t 'echo > bench-4'")
    time("`task exec`", "task exec a -- touch bench-3")
    time("`task checkpoint`", "task checkpoint a first")
    time("`task diff --since`", "task diff a --since first")
    time("`task rewind`", "task rewind a first")
    time("`task fork`", "task fork a c")
    for verb in ["show", "diff", "branch", "sync", "submit"]:
        time(f"`task {verb}`", f"task {verb} a")
    time("`task new --on`", "task new --defer d --on a")
    time("`task new --from`", "task new e --from HEAD")
    tool.iop("task discard --yes c d e; git branch -qD iop/a")
    time("`status`", "status")
    time("`next`", "next")
    time("`integrate check`", "integrate check a")
    time("`integrate`", "integrate")
    time("`integrate undo`", "integrate undo a")
    time("`task discard`", "task discard b")
    time("`gc`", "gc")
    for isolation in ["clone", "worktree"]:
        time(
            f"`run --isolation {isolation}`",
            f"run --isolation {isolation} -t 'echo > bench-{isolation}'",
        )
    table.same("landed", column, sh("ls bench-*; rm bench-*", workspace))
    tool.close()
