"""Every tool on the Linux tree: single operations, and the whole job."""

import shlex
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from .measure import ROOT, Table, memory, sh, touch_memory, warm
from .tools import Iop, Native, SandfsLive, Tool, Worktree

TREE = ROOT / "linux"
SOURCES = ["ctype", "cmdline", "sort", "list_sort", "bsearch", "hexdump", "kstrtox", "rbtree"]
SKIP = "--exclude-dir=.git --exclude=.git --exclude-dir=build"
FIND = "find . -name .git -prune -o -path ./build -prune -o -type f -print | wc -l"
# Each is a name, a script, and a script whose output shows that the work was done.
ROWS = [
    ("`git status`, first", "git status --porcelain", ""),
    ("`git status`, again", "git status --porcelain", ""),
    ("`find -type f`, first", FIND, ""),
    ("`grep -r`, first", f"grep -rl {SKIP} EXPORT_SYMBOL_NS . | wc -l", ""),
    ("`grep -r`, again", f"grep -rl {SKIP} EXPORT_SYMBOL_NS . | wc -l", ""),
    ("untar 10,000 files", f"mkdir u; tar -C u -xof {ROOT}/files.tar", "find u -type f | wc -l"),
    ("`rm -rf` them", "rm -rf u", "test ! -e u"),
    (
        "append to 1,000 pinned files",
        f'while read -r file; do echo >> "$file"; done < {ROOT}/append.txt',
        f"xargs cat < {ROOT}/append.txt | cksum",
    ),
    ("write 512 MiB", "dd if=/dev/zero of=big bs=1M count=512 2>/dev/null", "wc -c < big"),
    ("`make -j2 defconfig`", "make -j2 defconfig >/dev/null", "cksum < .config"),
]


def prepare() -> None:
    """The tree in git, with a warm build of `lib/` in an ignored directory."""
    if (ROOT / "append.txt").exists():
        return
    sh(f"""rm -rf {TREE}; mkdir {TREE}; cd {TREE}
        tar -xf /usr/src/linux-source-6.1.tar.xz --strip-components=1
        echo '!/bench-*' >> .gitignore
        git init -q; git add -Af; git -c gc.auto=0 commit -qm linux; git gc -q
        make O=build tinyconfig; make O=build -j2 lib/; sleep 1; git status
        git ls-files Documentation arch | head -n 10000 | tar -cf ../files.tar -T -
        git ls-files 'net/*.c' | head -n 1000 > ../append.txt""")


def documents(task: int, count: int) -> list[str]:
    return sh("git ls-files 'Documentation/*.rst'", TREE).split()[task * count :][:count]


def reset() -> str:
    """Returns a checksum of what had landed."""
    return sh(
        "git diff | cksum; git checkout -q .; make O=build lib/ >/dev/null; sleep 1; git status >/dev/null",
        TREE,
    )


def rows(table: Table, wanted: Collection[type[Tool]]) -> None:
    prepare()
    for kind in (kind for kind in wanted if kind is not SandfsLive):
        tool = kind(TREE)
        warm(TREE)
        if kind is Native:
            tool.make(1)
        else:
            table.time("first view, empty store", tool.name, partial(tool.make, 1))
        sh("sync")
        operations(table, tool, tool.views[0])
        if kind is not Native:
            views(table, tool)
        tool.close()


def fresh(table: Table, wanted: Collection[type[Tool]]) -> None:
    """In `rows`, `git status` has already walked the tree of each tool that has no fsmonitor."""
    prepare()
    for kind in (kind for kind in wanted if kind not in (Native, Worktree, SandfsLive)):
        tool, row, output = kind(TREE), "`find -type f`, in an untouched view", list[str]()
        warm(TREE)
        table.time(row, tool.name, partial(collect, output, tool, tool.make(1)[0], FIND))
        table.same(row, tool.name, output)
        tool.close()


def operations(table: Table, tool: Tool, view: Path) -> None:
    for row, script, proof in ROWS:
        output: list[str] = []
        touch_memory()
        table.time(row, tool.name, partial(collect, output, tool, view, script))
        table.same(row, tool.name, (output, tool.run(view, proof or ":")))
    if server := tool.server(view):
        table.add("server memory then, private MiB", tool.name, memory(server, "RssAnon"))
        table.add("server memory at its peak, with shared, MiB", tool.name, memory(server, "VmHWM"))
    tool.remove(view)


def collect(output: list[str], tool: Tool, view: Path, script: str) -> None:
    output.append(tool.run(view, script))


def views(table: Table, tool: Tool) -> None:
    warm(TREE)
    before = tool.disk()
    table.time("8 views, store warm", tool.name, partial(tool.make, 8))
    table.add("disk for each further view, KiB", tool.name, (tool.disk() - before) / 8)
    view, files = tool.views[0], documents(0, 10)
    tool.run(view, f"for file in {' '.join(files)}; do echo edit >> $file; done")
    sh("sync")
    table.time("land 10 files and remove the view", tool.name, partial(tool.land, view, files))
    table.same("land", tool.name, reset())


def task(number: int) -> tuple[str, list[str]]:
    """One task's script, and the files that it edits."""
    files = [f"lib/{SOURCES[number]}.c", *documents(number, 9)]
    script = f"""set -e; git status --porcelain; grep -rl spin_lock_irqsave fs | wc -l
        for file in {" ".join(files)}; do echo '/* edit */' >> $file; done
        test -e build/.config || make O=build tinyconfig
        make O=build lib/{SOURCES[number]}.o; test build/lib/{SOURCES[number]}.o -nt {files[0]}"""
    return script, files


def whole_job(tool: Tool, tasks: list[tuple[str, list[str]]]) -> None:
    if isinstance(tool, Iop):
        tool.iop("run -j 8 " + " ".join(f"-t {shlex.quote(script)}" for script, _ in tasks))
        return
    made = tool.make(len(tasks))
    with ThreadPoolExecutor(len(tasks)) as pool:
        list(pool.map(tool.run, made, [script for script, _ in tasks]))
        list(pool.map(tool.land, made, [files for _, files in tasks]))


def job(table: Table, wanted: Collection[type[Tool]]) -> None:
    prepare()
    tasks = [task(number) for number in range(8)]
    for kind in (kind for kind in wanted if kind is not Native):
        tool = kind(TREE)
        for row in ["first use", "whole job"] if kind is Iop else ["whole job"]:
            warm(TREE)
            table.time(row, tool.name, partial(whole_job, tool, tasks))
            table.same("job", tool.name, reset())
        tool.close()
