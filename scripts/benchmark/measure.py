"""Timing commands, and keeping the results."""

import mmap
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path.cwd()


def sh(script: str, cwd: Path = ROOT, prefix: Sequence[str] = ()) -> str:
    """Runs a script, which must succeed, and returns its output."""
    command = [*prefix, "sh", "-ec", f'cd "$0"; {script}', str(cwd)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{script}\nfailed in {cwd}:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout


def warm(tree: Path) -> None:
    """Reads a tree until that takes under 1 MiB from the disk, and at least twice, since a page
    that was read once is the first to leave the cache."""
    sh("sync")
    for done in range(6):
        before = disk_reads()
        sh("tar -cf - . | cat >/dev/null", tree)
        if done > 0 and disk_reads() - before < 1:
            return


def touch_memory() -> None:
    """Uses and frees 2 GiB. A virtual machine may have to get unused memory from its host, which
    would slow whichever tool happened to need it."""
    mmap.mmap(-1, 2 << 30, mmap.MAP_PRIVATE | mmap.MAP_POPULATE).close()


def disk_reads() -> float:
    """The MiB that finished commands have read from the disk."""
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock / 2048


def memory(pid: int, kind: str) -> float:
    """One line of a process's status, in MiB."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(kind)) / 1024


def processes(word: str) -> list[int]:
    """This user's processes whose command line holds a word."""
    found = subprocess.run(
        ["pgrep", "-U", str(os.getuid()), "-f", word], capture_output=True, check=False
    )
    return [int(pid) for pid in found.stdout.split()]


@dataclass
class Table:
    """Samples by row and column. A row is in seconds unless its name says otherwise."""

    samples: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    work: dict[str, object] = field(default_factory=dict)

    def add(self, row: str, column: str, value: float) -> None:
        self.samples.setdefault(row, {}).setdefault(column, []).append(value)
        print(f"  {row}: {column} {value:.3f}", file=sys.stderr)

    def time(self, row: str, column: str, work: Callable[[], object]) -> None:
        start = time.perf_counter()
        work()
        self.add(row, column, time.perf_counter() - start)

    def same(self, row: str, column: str, result: object) -> None:
        """Stops unless every column of a row did the same work."""
        if self.work.setdefault(row, result) != result:
            sys.exit(f"{row}: {column} gave {result!r}, and another {self.work[row]!r}")

    def markdown(self) -> str:
        """Each cell is the median, and half the range."""
        columns = list(dict.fromkeys(name for row in self.samples.values() for name in row))
        lines = [f"| | {' | '.join(columns)} |", f"| --- |{' --: |' * len(columns)}"]
        for name, row in self.samples.items():
            cells = (cell(row[column]) if column in row else "" for column in columns)
            lines.append(f"| {name} | {' | '.join(cells)} |")
        return "\n".join(lines)


def cell(values: list[float]) -> str:
    median = statistics.median(values)
    digits = 0 if median >= 100 or median == 0 else 1 if median >= 10 else 2 if median >= 0.1 else 3
    spread = f" ±{(max(values) - min(values)) / 2:.{digits}f}" if len(values) > 1 else ""
    return f"{median:.{digits}f}{spread}"
