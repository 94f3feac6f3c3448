"""The same work at one size and at ten times that, and the queue under a slow verify."""

import subprocess
import time
from functools import partial
from pathlib import Path

from .commands import generate
from .measure import ROOT, Table, disk_reads, memory, processes, sh, warm
from .tools import Iop, Native


def watched(table: Table, row: str, column: str, tool: Iop, arguments: list[str]) -> None:
    """Times one command, and notes the most memory, descriptors and mounts that it had."""
    start, peak, descriptors, mounts = time.perf_counter(), 0.0, 0, 0
    command = [*tool.prefix, "iop-agent", *arguments]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, cwd=tool.workspace, stdout=quiet, stderr=quiet) as process:
        while process.poll() is None:
            try:
                peak = max(peak, memory(process.pid, "RssAnon"))
                descriptors = max(descriptors, len(list(Path(f"/proc/{process.pid}/fd").iterdir())))
            except (OSError, StopIteration):
                break
            mounts = max(mounts, Path("/proc/mounts").read_text().count(str(tool.home)))
            time.sleep(0.02)
    assert process.returncode == 0, command
    table.add(row, column, time.perf_counter() - start)
    table.add(f"{row}: private MiB", column, peak)
    if "run" in arguments:
        table.add(f"{row}: descriptors", column, descriptors)
        table.add(f"{row}: mounts", column, mounts)


def scale(table: Table) -> None:
    for column, factor in [("usual", 1), ("ten times", 10)]:
        for work in (files, views, change_set, directory, tasks):
            work(table, column, factor)


def files(table: Table, column: str, factor: int) -> None:
    tool = Iop(generate(f"{80 * factor}k", 80_000 * factor))
    warm(tool.workspace)
    before = disk_reads()
    watched(table, "80,000 files: first pin", column, tool, ["task", "new", "--defer", "a"])
    table.add("80,000 files: first pin: MiB read from disk", column, disk_reads() - before)
    table.time("80,000 files: later pin", column, partial(tool.iop, "task new --defer b"))
    tool.iop("task discard a; iop-agent task discard b")
    tool.close()


def views(table: Table, column: str, factor: int) -> None:
    tool = Iop(generate("80k", 80_000))
    tool.make(1)
    table.time("6 views, then 64", column, partial(tool.make, 6 if factor == 1 else 64))
    servers = processes(f"^iop-agent __serve .*{tool.home}")
    table.add("6 views, then 64: private MiB", column, sum(memory(it, "RssAnon") for it in servers))
    tool.close()


def change_set(table: Table, column: str, factor: int) -> None:
    tool = Iop(generate("50-files", 50, 10))
    write = f"for n in $(seq {100 * factor}); do mkdir -p new/$n; (cd new/$n; seq ${{n}}000 ${{n}}099 | split -l1); done"
    tool.run(tool.make(1)[0], write)
    watched(table, "change set of 10,000 files: freeze", column, tool, ["task", "submit", "v0"])
    watched(table, "change set of 10,000 files: land", column, tool, ["integrate"])
    assert int(sh("find new -type f | wc -l; rm -r new", tool.workspace)) == 10_000 * factor
    tool.views.clear()
    tool.close()


def directory(table: Table, column: str, factor: int) -> None:
    tool = Iop(generate(f"flat-{20 * factor}k", 20_000 * factor, 1_000_000))
    view = tool.make(1)[0]
    table.time("directory of 20,000: list", column, partial(tool.run, view, "ls -f d0 | wc -l"))
    table.time("directory of 20,000: empty it", column, partial(tool.run, view, "rm -r d0"))
    tool.close()


def tasks(table: Table, column: str, factor: int) -> None:
    tool, plan = Iop(generate("50-files", 50, 10)), ROOT / "plan.toml"
    task = "[[task]]\nid = 't{0}'\nrun = 'echo {0} > new-{0}'\n"
    plan.write_text("".join(task.format(number) for number in range(100 * factor)))
    watched(table, "100 tasks at `-j 16`", column, tool, ["run", str(plan), "-j", "16"])
    assert int(sh("ls new-* | wc -l; rm new-*", tool.workspace)) == 100 * factor
    tool.close()


def queue(table: Table) -> None:
    for count in (800, 80_000):
        tool = Iop(generate("80k" if count > 800 else "800-files", count))
        tool.run(tool.make(1)[0], "for file in d0/f?; do echo >> $file; done")
        sh("sync")
        table.time(
            f"freeze and land 10 files among {count:,}", "", partial(tool.land, tool.views[0], [])
        )
        sh("git checkout -q .", tool.workspace)
        tool.close()
    for mode in ("serial", "parallel", "batch"):
        tool = Iop(generate("50-files", 50, 10))
        sh(f"echo \"verify_mode = '{mode}'\" > iop.toml", tool.workspace)
        eight = " ".join(f"-t 'echo > new-{number}'" for number in range(8))
        run = partial(tool.iop, f"run -j 8 --verify 'sleep 5' {eight}")
        table.time(f"8 tasks and a verify of 5 s, {mode}", "", run)
        sh("rm iop.toml new-*", tool.workspace)
        tool.close()


def stacks(table: Table) -> None:
    for key in ("on", "after"):
        tool, plan = Iop(generate("50-files", 50, 10)), ROOT / "plan.toml"
        task = "[[task]]\nid = 't{0}'\nrun = 'sleep 5; echo > new-{0}'\n"
        chain = (task.format(number) + f"{key} = 't{number - 1}'\n" for number in (1, 2, 3))
        plan.write_text("verify = 'sleep 5'\n" + task.format(0) + "".join(chain))
        row = f"a chain of 4, each with 5 s of work and of verify, by `{key}`"
        table.time(row, "", partial(tool.iop, f"run {plan}"))
        assert int(sh("ls new-* | wc -l; rm new-*", tool.workspace)) == 4
        tool.close()


def large(table: Table) -> None:
    """5 GiB of ignored files: one of 2 GiB, 24 of 100 MiB and 2,688 of 256 KiB."""
    workspace = generate("large", 50, 10)
    if not (workspace / "out" / "huge").exists():
        sh(
            """echo out > .git/info/exclude; mkdir -p out; cd out
            head -c 2400M /dev/urandom | split -b 100M - large-
            head -c 672M /dev/urandom | split -a 3 -b 256K - small-
            head -c 2G /dev/urandom > huge""",
            workspace,
        )
    warm(workspace)
    copy, tool = Native(workspace), Iop(workspace)
    table.time("`cp -a`", "", partial(copy.make_one, copy.home / "copy"))
    table.time("then `sync`", "", partial(sh, "sync"))
    copy.close()
    warm(workspace)
    table.time("first pin, synced", "", partial(tool.make, 1))
    sh("head -c 100M /dev/urandom > out/large-aa; sync", workspace)
    table.time("pin after 100 MiB was rebuilt", "", partial(tool.make, 1))
    before = tool.disk()
    edit = "printf x | dd of=out/huge bs=1 seek=1G conv=notrunc 2>/dev/null"
    table.time("change a byte of the 2 GiB file", "", partial(tool.run, tool.views[0], edit))
    table.add("disk for that, KiB", "", tool.disk() - before)
    tool.close()
