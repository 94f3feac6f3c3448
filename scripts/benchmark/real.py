"""Real projects, from plan to landed: six tasks edit and build, and each is tested as it lands."""

import json
import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .measure import ROOT, Table, sh

TASKS = 6


@dataclass(frozen=True)
class ProjectKind:
    """How a kind of project is known, edited, built and tested."""

    markers: str
    sources: str
    # A line to append, after which the file is built and tested again.
    line: str
    build: str
    test: str
    # What a fresh checkout needs first, at its cheapest.
    install: str = "true"


KINDS = [
    ProjectKind("Cargo.toml", r"(^|/)src/.*\.rs$", "// $STAMP", "cargo build -q", "cargo test -q"),
    ProjectKind(
        "go.mod",
        r"\.go$",
        r"func init() { println(\"$STAMP\") }",
        "go build ./...",
        "go test ./...",
    ),
    ProjectKind(
        "tsconfig.json",
        r"^(src|source)/.*\.ts$",
        "// $STAMP",
        "npx tsc --noEmit",
        "CI=1 npm test",
        'cp -al "$WORKSPACE/node_modules" .',
    ),
    ProjectKind(
        "pyproject.toml setup.py",
        r"^src/.*\.py$",
        "# $STAMP",
        "python3 -m compileall -q src",
        "PYTHONPATH=src python3 -m pytest -q",
    ),
    ProjectKind(
        "CMakeLists.txt",
        r"\.(c|cc|cpp)$",
        "// $STAMP",
        "{ [ -d build ] || cmake -B build -G Ninja; } && cmake --build build",
        "{ [ -d build ] || cmake -B build -G Ninja; } && cmake --build build"
        " && ctest --test-dir build",
    ),
]


class Project:
    """A scratch checkout, which every measurement resets."""

    def __init__(self, path: Path) -> None:
        names = {file.name for file in path.iterdir()}
        kind = next((it for it in KINDS if names & set(it.markers.split())), None)
        if kind is None:
            sys.exit(f"{path} has none of {' '.join(it.markers for it in KINDS)}")
        listed = f"git ls-files | grep -E '{kind.sources}' | grep -viE 'test|example|bench|fuzz|^_'"
        files = sh(listed, path).splitlines()
        if len(files) < TASKS:
            sys.exit(f"{path} has fewer than {TASKS} source files: give a larger project")
        self.path, self.kind = path, kind
        self.files = [files[at * len(files) // TASKS] for at in range(TASKS)]

    def work(self, number: int) -> str:
        """Each run of a task writes another line, so that no cache has seen its result before."""
        edit = f'echo "{self.kind.line}" >> {shlex.quote(self.files[number])}'
        return f"{edit} && {self.kind.build}"

    def reset(self, cold: bool) -> None:
        sh("git checkout -q .", self.path)
        if cold:
            sh("git clean -qxdf -e node_modules", self.path)
        else:
            sh(f"{self.kind.build}; {self.kind.test}", self.path)
        sh("sync")


def land_one_by_one(project: Project, source: str, waits: bool) -> str:
    """A script's gate: copy a task's file back, and test in the workspace."""
    steps = (
        f"cp {source}/{number}/{shlex.quote(file)} {shlex.quote(file)}; {project.kind.test}"
        for number, file in enumerate(project.files)
    )
    wait = 'wait "$task{}"; ' if waits else ""
    return "\n".join(wait.format(number) + step for number, step in enumerate(steps))


def overlayfs(project: Project) -> str:
    """Each task builds on the kernel's overlayfs, mounted over the workspace's own path. The gate
    starts only once all have ended, since writing below a mounted overlay is undefined."""
    lines = ["scratch=$(mktemp -d -p ..); scratch=$(realpath $scratch)"]
    for number in range(TASKS):
        layer = f"upperdir=$scratch/{number},workdir=$scratch/work{number}"
        mount = f'mount -t overlay -o "userxattr,lowerdir=$PWD,{layer}" overlay "$PWD"; cd "$PWD"'
        inside = shlex.quote(f"{mount}; {project.work(number)}")
        lines.append(f"mkdir $scratch/{number} $scratch/work{number}")
        lines.append(f"scratch=$scratch unshare -Urm sh -ec {inside} & task{number}=$!")
    lines += [f'wait "$task{number}"' for number in range(TASKS)]
    lines += [land_one_by_one(project, "$scratch", waits=False), "chmod -R u+rwx $scratch"]
    return "\n".join([*lines, "rm -rf $scratch"])


def worktrees(project: Project) -> str:
    lines = ["scratch=$(mktemp -d -p ..); scratch=$(realpath $scratch); export WORKSPACE=$PWD"]
    for number in range(TASKS):
        lines.append(f"git worktree add -q --detach $scratch/{number}")
        work = f"cd $scratch/{number}; {project.kind.install}; {project.work(number)}"
        lines.append(f"({work}) & task{number}=$!")
    lines.append(land_one_by_one(project, "$scratch", waits=True))
    return "\n".join([*lines, "rm -rf $scratch; git worktree prune"])


def iop_agent(**settings: str) -> Callable[[Project], str]:
    def script(project: Project) -> str:
        keys = {"verify": project.kind.test, **settings}
        lines = [f"{key} = {json.dumps(value)}" for key, value in keys.items()]
        for number in range(TASKS):
            lines.append(f"[[task]]\nid = 't{number}'\nrun = {json.dumps(project.work(number))}")
        plan = ROOT / "real.toml"
        plan.write_text("\n".join(lines))
        # The store is warmed like the page cache: the first pin has a row among the commands.
        sh("iop-agent run -t true", project.path)
        return f"iop-agent run --new {shlex.quote(str(plan))}"

    return script


def measure(table: Table, path: Path, tools: list[str], cold: bool) -> None:
    project = Project(path)
    row = f"{path.name}, cold" if cold else path.name
    prepare = {"prepare": project.kind.build} if cold else {}
    scripts = {
        "git worktree": worktrees,
        "overlayfs": overlayfs,
        "iop-agent": iop_agent(**prepare),
        "iop-agent, batch": iop_agent(verify_mode="batch", **prepare),
    }
    for name, script in scripts.items():
        if name.split(",")[0] in tools and not (cold and name == "overlayfs"):
            project.reset(cold)
            text = f"export STAMP=stamp$(date +%s%N)\n{script(project)}"
            table.time(row, name, partial(sh, text, path))
            tree = sh("git diff | grep -v '^index' | sed -E 's/stamp[0-9]+//'", path)
            table.same(row, name, tree)
    project.reset(cold=False)


def real(table: Table, projects: list[Path], tools: list[str], cold: bool = False) -> None:
    for path in projects:
        measure(table, path, tools, cold)
