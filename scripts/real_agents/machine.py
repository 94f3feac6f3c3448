"""Installing the agents, and cutting them off from the network."""

import ctypes
import fcntl
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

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
