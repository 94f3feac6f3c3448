"""Installs the agents, leaves the network, and plays every scenario with each agent."""

import argparse
import ctypes
import fcntl
import os
import socket
import struct
import subprocess
import sys
import traceback
from pathlib import Path

from .recording import RECORDINGS
from .scenarios import SCENARIOS
from .world import World

PACKAGES = {
    "claude": "@anthropic-ai/claude-code@2.1.358",
    "codex": "@openai/codex@0.177.4",
    "opencode": "opencode-ai@1.19.5",
    "opencode2": "@opencode/cli@2.2.5",
    "gemini": "@google/gemini-cli@0.72.0",
}


def install(agent: str) -> Path:
    """The directory that holds the agent's program."""
    prefix = Path(os.environ["AGENTS"]) / PACKAGES[agent].replace("/", "+")
    if not (prefix / "installed").exists():
        npm = ["npm", "install", "--no-audit", "--no-fund", "--loglevel=error", "--prefix"]
        subprocess.run([*npm, str(prefix), PACKAGES[agent]], check=True)
        (prefix / "installed").touch()
    return prefix / "node_modules/.bin"


def leave_network() -> None:
    clone_newnet, set_flags, up = 0x40000000, 0x8914, 0x41
    if ctypes.CDLL(None).unshare(clone_newnet) != 0:
        sys.exit("cannot make a network namespace: run this as root")
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_flags, struct.pack("16sH14x", b"lo", up))


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/real-agents")
    parser.add_argument("agents", nargs="*", metavar="AGENT", help=", ".join(PACKAGES))
    parser.add_argument("-k", action="append", metavar="SCENARIO", help="play only this one")
    parser.add_argument("--record", action="store_true", help="renew the streams that CI replays")
    options = parser.parse_args()
    plays = RECORDINGS if options.record else SCENARIOS
    known = [*PACKAGES, *(play.__name__ for play in plays)]
    for name in [*options.agents, *(options.k or [])]:
        if name not in known:
            parser.error(f"{name} is none of: {', '.join(known)}")
    programs = {agent: install(agent) for agent in options.agents or PACKAGES}
    leave_network()
    failures = 0
    for agent, directory in programs.items():
        for play in (it for it in plays if not options.k or it.__name__ in options.k):
            world = World(agent, directory)
            try:
                note = play(world)
                print(f"{agent:10} {play.__name__:24} {note or 'ok'}", flush=True)
            except (AssertionError, subprocess.SubprocessError, OSError, LookupError):
                failures += 1
                print(f"{agent:10} {play.__name__:24} FAILED", flush=True)
                print(traceback.format_exc(), world.logs(), sep="\n", flush=True)
            finally:
                world.close()
    return 1 if failures else 0


sys.exit(main())
