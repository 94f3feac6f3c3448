"""A repository, an empty home and a mock model, for one scenario."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import home
from .model import Model

# This only keeps a failure from hanging.
PATIENCE = 600


class World:
    def __init__(self, agent: str, programs: Path) -> None:
        self.agent, self.programs = agent, programs
        self.program = agent.rstrip("2")
        self.is_acp = agent == "gemini"
        self.table = '{ acp = "gemini --acp" }' if self.is_acp else f'{{ use = "{self.program}" }}'
        # Codex refuses a home under /tmp.
        self.root = Path(tempfile.mkdtemp(prefix="iop-agents-", dir="/var/tmp"))
        self.workspace, self.mock = self.root / "repo", self.root / "mock"
        self.workspace.mkdir()
        self.mock.mkdir()
        self.model = Model(self.mock)
        self.env = home.furnish(self.root / "home", self.workspace, self.model.url, programs)
        self.env["IOP_STATE_DIR"] = str(self.root / "state")
        if node := shutil.which("node"):
            self.env["PATH"] += f":{Path(node).parent}"
        self.started: list[subprocess.Popen[str]] = []

    def seed(self, settings: str = "", **files: str) -> None:
        """Commits an iop.toml in which AGENT stands for the agent's table, and some files."""
        files["iop.toml"] = f"agent = AGENT\n{settings}\n".replace("AGENT", self.table)
        for name, text in files.items():
            (self.workspace / name).write_text(text)
        self.sh("git init -q && git add -A && git commit -qm start")

    def task(self, name: str, *steps: str) -> str:
        """Scripts the model for a task, and returns that task's part of a plan."""
        self.script(name, *steps)
        return f'\n[[task]]\nid = "{name}"\nprompt = "[mock:{name}] Do the work of {name}."\n'

    def script(self, name: str, *steps: str) -> None:
        (self.mock / name).write_text("\n".join(steps))

    def requests(self, name: str) -> list[str]:
        return (self.mock / f"{name}.requests").read_text().splitlines()

    def sh(self, script: str) -> str:
        return subprocess.check_output(
            script, shell=True, cwd=self.workspace, env=self.env, text=True
        )

    def start(self, *arguments: str) -> subprocess.Popen[str]:
        process = subprocess.Popen(
            [os.environ["IOP"], *arguments],
            cwd=self.workspace,
            env=self.env,
            text=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self.started.append(process)
        return process

    def finish(self, process: subprocess.Popen[str], status: int | None = 0) -> str:
        output = process.communicate(timeout=PATIENCE)[0]
        assert status in (None, process.returncode), f"exited {process.returncode}:\n{output}"
        return output

    def iop(self, *arguments: str, status: int | None = 0) -> str:
        return self.finish(self.start(*arguments), status)

    def tasks(self) -> dict[str, Any]:
        report = json.loads(self.iop("status", "--json", status=None))
        return {task["id"]: task for task in report.get("tasks", [])}

    def read(self, name: str) -> str:
        return (self.workspace / name).read_text()

    def eventually(self, holds: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE
        while not holds():
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.2)

    def logs(self) -> str:
        return "".join(self.iop("task", "log", name, status=None) for name in self.tasks())

    def close(self) -> None:
        for process in (it for it in self.started if it.poll() is None):
            os.killpg(process.pid, signal.SIGINT)
            process.communicate()
        self.model.shutdown()
        self.model.server_close()
        for mount in reversed(Path("/proc/self/mounts").read_text().splitlines()):
            if (point := mount.split()[1]).startswith(f"{self.root}/"):
                subprocess.run(["umount", "--lazy", point], check=False)
        shutil.rmtree(self.root, ignore_errors=True)
