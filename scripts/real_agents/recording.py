"""Records each agent's real output, which the tests replay.

In a recording, `# NAME` starts a turn. Then `> ` marks a line of stdout, `! ` a line of stderr,
`<` a line that the agent read, and `= ` its exit status.
"""

import os
import re
import subprocess
import sys
import threading
from pathlib import Path
from typing import IO

from .scenarios import Play
from .world import World

STREAMS = Path(__file__).parents[2] / "agents/tests/streams"


def record(world: World) -> None:
    shims, tape = world.root / "shims", world.root / "tape"
    shims.mkdir()
    (shims / world.program).write_text(
        f"#!/bin/sh\nPYTHONPATH={Path(__file__).parents[1]} exec {sys.executable} -B "
        f'-m real_agents.recording {tape} {world.programs / world.program} "$@"\n'
    )
    (shims / world.program).chmod(0o755)
    world.env["PATH"] = f"{shims}:{world.env['PATH']}"
    if world.agent == "claude":
        world.env["CLAUDE_CODE_OAUTH_TOKEN"] = world.env.pop("ANTHROPIC_API_KEY")
    edit = ["write a.txt one", "shell echo checked", "say Add a file\\n\\nIt was missing."]
    world.seed(
        "attempts = 2\njobs = 1\n"
        + world.task("edit", *edit, "write b.txt two", "say Add another file")
        + "selfcheck = 'echo checked && test -e b.txt'\n"
        + world.task("question", "say Which table?")
        + "attempts = 1\n"
        + world.task("limit", "quota 1", "write c.txt three", "say Done.")
        + world.task("review", "write d.txt x", "say Done.", "write e.txt x", "say Done.")
        + "review = AGENT\n"
        + world.task("login", "401")
    )
    world.script("review.review", "reject It lacks a test.", "approve Good.")
    world.iop("run", status=3)
    text = tape.read_text().replace(str(world.workspace), "WORKSPACE")
    text = text.replace(str(world.root), "/scratch")
    text = text.replace(str(world.programs.parents[1]), "/agent")
    for token in re.findall(r"review token is (\w+)", "".join(world.requests("review.review"))):
        text = text.replace(token, "TOKEN")
    # The workers of the reviewed task add nothing new.
    turns = [it for it in re.split(r"(?m)^# ", text)[1:] if not it.startswith("review-worker")]
    (STREAMS / f"{world.agent}.txt").write_text("".join(f"# {it}" for it in turns))


RECORDINGS: list[Play] = [record]


def tee(tape: IO[str], command: list[str]) -> int:
    """Stands in for the agent."""
    pipe = subprocess.PIPE
    agent = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True)

    def copy(mark: str, source: IO[str], sink: IO[str]) -> None:
        for line in source:
            if mark != "<":
                tape.write(f"{mark} {line.rstrip()}\n")
            elif "--acp" in command:
                tape.write("<\n")
            sink.write(line)
            sink.flush()
        if mark == "<":
            sink.close()

    threading.Thread(target=copy, args=("<", sys.stdin, agent.stdin), daemon=True).start()
    errors = threading.Thread(target=copy, args=("!", agent.stderr, sys.stderr))
    errors.start()
    assert agent.stdout
    copy(">", agent.stdout, sys.stdout)
    errors.join()
    tape.write(f"= {agent.wait()}\n")
    return agent.returncode


if __name__ == "__main__":
    if "--version" in sys.argv:
        os.execv(sys.argv[2], sys.argv[2:])
    with open(sys.argv[1], "a", buffering=1) as file:
        file.write(f"# {os.environ['IOP_TASK']}-{os.environ['IOP_ROLE']}\n")
        os._exit(tee(file, sys.argv[2:]))
