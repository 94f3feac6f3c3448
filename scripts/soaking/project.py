"""The scratch repository that the soak works on, with its state and its remote."""

import json
import os
import random
import subprocess
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from .processes import kill, living

TASKS = 36
SHARED_FILES = 6
# What the user keeps out of git: an ignored file, a hidden one, and one that is only untracked.
SECRETS = {".env": "hunter2-ignored", "key.pem": "hunter2-hidden", "diary": "hunter2-untracked"}
IGNORED = ".env\nkey.pem\nnotes/\n"

Row = dict[str, Any]


class SoakError(Exception):
    """A promise was broken."""


def require(holds: object, complaint: str) -> None:
    if not holds:
        raise SoakError(complaint)


def build() -> Path:
    project = Path(__file__).resolve().parents[2]
    subprocess.run(["cargo", "build", "--release", "--locked"], cwd=project, check=True)
    return project / os.environ.get("CARGO_TARGET_DIR", "target") / "release/iop-agent"


class Project:
    def __init__(self, binary: Path, seed: int) -> None:
        self.binary = binary
        self.seed = seed
        self.events = random.Random(seed)
        self.root = Path(tempfile.mkdtemp(prefix="iop-soak-")).resolve()
        self.workspace = self.root / "repo"
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.root / "home"),
            "TMPDIR": str(self.root / "tmp"),
            "IOP_STATE_DIR": str(self.root / "state"),
            "SOAK": str(self.root),
        }
        # Seconds after which a command counts as hung.
        self.patience = 300
        self.counts: Counter[str] = Counter()
        # The file that each task, and each edit of the user's, adds its line to.
        self.tasks: dict[str, str] = {}
        self.edits: dict[str, str] = {}
        # Tasks that are no plan's, and the files that they have landed.
        self.by_hand: dict[str, set[str]] = {}
        self.files = [f"shared/{number}" for number in range(SHARED_FILES)]

    def attempt(self, *argv: str | Path) -> subprocess.CompletedProcess[str]:
        """Run a command that may fail."""
        return subprocess.run(
            argv,
            cwd=self.workspace,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=self.patience,
            check=False,
        )

    def call(self, *argv: str | Path) -> str:
        done = self.attempt(*argv)
        require(
            done.returncode == 0, f"{argv} exited {done.returncode}: {done.stdout}{done.stderr}"
        )
        return done.stdout

    def iop(self, *arguments: str) -> str:
        return self.call(self.binary, *arguments)

    def status(self) -> list[Row]:
        rows: list[Row] = json.loads(self.iop("status", "--all", "--json"))["tasks"]
        return rows

    def state(self) -> Path:
        return next((self.root / "state").glob("repo-*"))

    def mounts(self) -> list[str]:
        points = [line.split()[1] for line in Path("/proc/self/mounts").read_text().splitlines()]
        return [point for point in points if point.startswith(f"{self.root}/")]

    def prepare(self) -> None:
        for name in ["repo/shared", "repo/user", "home", "tmp", "wrote"]:
            (self.root / name).mkdir(parents=True)
        config = "[user]\nname = soak\nemail = soak@example.com\n[gc]\nauto = 0\n"
        (self.root / "home/.gitconfig").write_text(config)
        slots = "".join(f"slot {slot}\n(\n-\n)\n" for slot in range(TASKS))
        texts = {".gitignore": IGNORED, "iop.toml": 'hide = ["key.pem"]\n', **SECRETS}
        for file, text in {**dict.fromkeys(self.files, slots), **texts}.items():
            (self.workspace / file).write_text(text)
        self.call("git", "init", "-q")
        self.call("git", "init", "-q", "--bare", self.root / "remote")
        self.call("git", "remote", "add", "origin", self.root / "remote")
        self.commit()

    def commit(self) -> None:
        self.call("git", "add", "-A", "--", ".", ":!diary")
        self.call("git", "commit", "-q", "--allow-empty", "-m", "work")

    def edit(self, file: str) -> None:
        """Add a line as the user would."""
        line = f"edit-{len(self.edits)}"
        with (self.workspace / file).open("a") as out:
            out.write(f"{line}\n")
        self.edits[line] = file
        self.counts["edits of the user's"] += 1

    def check_edits(self) -> None:
        files = set(self.edits.values())
        lines = {file: Counter((self.workspace / file).read_text().split()) for file in files}
        for line, file in self.edits.items():
            require(lines[file][line] == 1, f"{file} has {line} {lines[file][line]} times")

    def stop(self) -> None:
        for pid in living():
            kill(pid)
        for point in self.mounts():
            subprocess.run(["fusermount3", "-uz", point], check=False)
