"""How soon a candidate is ready after its pin, as the verify cache grows."""

import re
import shlex
from datetime import datetime

from .checkpoints import install, project
from .measure import Table, sh
from .tools import Iop


def moment(log: str, event: str) -> float:
    """When the debug log first says something."""
    line = next(line for line in log.splitlines() if re.search(event, line))
    return datetime.fromisoformat(line.split()[0]).timestamp()


def candidates(table: Table) -> None:
    for files in (0, 40_000, 400_000):
        measure(table, files)


def measure(table: Table, files: int) -> None:
    column, tool = f"{files:,} cached files", Iop(project())
    fill = shlex.quote(install(files))
    tool.iop(f"run --verify {fill} -t 'echo > bench-1'")
    tool.iop("run --no-integrate -t 'echo > bench-2'")
    sh("sync")
    check = f"test -e node_modules/{files // 100}/faa" if files else "true"
    log = tool.run(tool.workspace, f"IOP_LOG=debug iop-agent integrate --verify '{check}' 2>&1")
    pinned, ready = moment(log, r": pinned snapshot"), moment(log, "the candidate is ready")
    table.add("from its pin to a ready candidate", column, ready - pinned)
    table.add("from there to the landing", column, moment(log, "inspected the workspace") - ready)
    sh("rm bench-1 bench-2", tool.workspace)
    tool.close()
