"""Each way of giving a task a tree of its own, behind one interface."""

import itertools
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .measure import ROOT, processes, sh


class Tool:
    """Works in `home`, which `close` removes."""

    name = ""

    def __init__(self, workspace: Path) -> None:
        self.workspace = workspace
        self.home = ROOT / "work" / type(self).__name__.lower()
        self.home.mkdir(parents=True)
        self.views: list[Path] = []
        self.prefix: list[str] = []
        self.names = (f"v{number}" for number in itertools.count())

    def make(self, count: int) -> list[Path]:
        """Makes views, all at once."""
        views = [self.home / name for name in itertools.islice(self.names, count)]
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(self.make_one, views))
        self.views += views
        return views

    def make_one(self, view: Path) -> None:
        raise NotImplementedError

    def run(self, view: Path, script: str) -> str:
        return sh(script, view, self.prefix)

    def land(self, view: Path, files: list[str]) -> None:
        """With no merge of its own, a tool is told which files to copy back."""
        self.run(view, f"cp --parents {' '.join(files)} {self.workspace}")
        self.remove(view)

    def remove(self, view: Path) -> None:
        self.views.remove(view)

    def server(self, view: Path) -> int | None:
        return None

    def disk(self) -> int:
        """KiB, not counting what is mounted."""
        return int(sh(f"du -skx {self.home} 2>/dev/null || true").split()[0])

    def close(self) -> None:
        for view in list(self.views):
            self.remove(view)
        sh(f"chmod -R u+rwX {self.home}; rm -rf {self.home}; sync")


class Native(Tool):
    """A plain copy: the speed of the disk itself."""

    name = "native"

    def make_one(self, view: Path) -> None:
        sh(f"cp -a {self.workspace} {view}")

    def make(self, count: int) -> list[Path]:
        views = super().make(count)
        for view in views:
            self.run(view, "sleep 1; git status >/dev/null")
        return views


class Worktree(Tool):
    name = "git worktree"

    def make_one(self, view: Path) -> None:
        # Registering is not safe in parallel; checking out is.
        sh(f"flock .git git worktree add -q --detach --no-checkout {view}", self.workspace)
        self.run(view, "git reset -q --hard")

    def land(self, view: Path, files: list[str]) -> None:
        self.run(view, f"git diff | git -C {self.workspace} apply")
        self.remove(view)

    def remove(self, view: Path) -> None:
        sh(f"git worktree remove --force {view}", self.workspace)
        super().remove(view)


class FuseOverlayfs(Tool):
    name = "fuse-overlayfs"

    def options(self, view: Path) -> str:
        sh(f"mkdir {view} {view}.upper {view}.work")
        return f"lowerdir={self.workspace},upperdir={view}.upper,workdir={view}.work"

    def make_one(self, view: Path) -> None:
        sh(f"fuse-overlayfs -o {self.options(view)} {view} >/dev/null 2>&1")

    def remove(self, view: Path) -> None:
        sh(f"fusermount3 -u {view}")
        super().remove(view)

    def server(self, view: Path) -> int | None:
        return processes(f"^fuse-overlayfs .*{view}$")[0]


class Overlayfs(FuseOverlayfs):
    """The kernel's, in a user namespace. It neither pins nor renames a lower directory."""

    name = "overlayfs"

    def __init__(self, workspace: Path) -> None:
        super().__init__(workspace)
        hold = ["unshare", "-Urm", "sh", "-c", "echo; exec cat"]
        self.holder = subprocess.Popen(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.holder.stdout and self.holder.stdout.readline()
        self.prefix = ["nsenter", "-U", "-m", "--preserve-credentials", "-t", str(self.holder.pid)]
        # In there the files are root's, and git is to find its index still valid.
        self.prefix += ["env", "GIT_CONFIG_PARAMETERS='core.checkStat=minimal'"]

    def make_one(self, view: Path) -> None:
        self.run(ROOT, f"mount -t overlay overlay -o userxattr,{self.options(view)} {view}")

    def remove(self, view: Path) -> None:
        self.run(ROOT, f"umount {view}")
        Tool.remove(self, view)

    def server(self, view: Path) -> int | None:
        return None

    def close(self) -> None:
        super().close()
        self.holder.communicate()


class Sandfs(Tool):
    """`fork` pins the source, and leaves ignored files behind."""

    name = "sandfs"
    verb = "fork"

    def __init__(self, workspace: Path) -> None:
        super().__init__(workspace)
        self.prefix = ["env", f"SANDFS_HOME={self.home}/state"]

    def make_one(self, view: Path) -> None:
        self.run(ROOT, f"mkdir {view}; sandfs {self.verb} {self.workspace} {view}")

    def land(self, view: Path, files: list[str]) -> None:
        self.run(ROOT, f"sandfs changes {view} {' '.join(files)} --copy-to {self.workspace}")
        self.remove(view)

    def remove(self, view: Path) -> None:
        self.run(ROOT, f"sandfs rm --unmount {view}")
        super().remove(view)

    def server(self, view: Path) -> int | None:
        return max(processes("^[^ ]*sandfs "))


class SandfsLive(Sandfs):
    """`mount` shows the workspace live, with its caches, and pins nothing."""

    name = "sandfs, unpinned"
    verb = "mount"


class Iop(Tool):
    name = "iop-agent"

    def __init__(self, workspace: Path) -> None:
        super().__init__(workspace)
        self.prefix = ["env", f"IOP_STATE_DIR={self.home}"]

    def iop(self, arguments: str) -> str:
        return self.run(self.workspace, f"iop-agent {arguments}")

    def make(self, count: int) -> list[Path]:
        ids = " ".join(itertools.islice(self.names, count))
        views = [Path(line) for line in self.iop(f"task new --defer {ids}").splitlines()]
        self.views += views
        return views

    def land(self, view: Path, files: list[str]) -> None:
        self.iop(f"task submit {view.parent.name}; iop-agent integrate")
        super().remove(view)

    def remove(self, view: Path) -> None:
        self.iop(f"task discard --yes {view.parent.name}")
        super().remove(view)

    def server(self, view: Path) -> int | None:
        return processes(f"^iop-agent __serve .*{os.fspath(view)}")[0]


TOOLS = [Native, Worktree, Overlayfs, FuseOverlayfs, Sandfs, SandfsLive, Iop]
