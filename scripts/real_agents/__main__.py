"""Installs the agents, leaves the network, and plays every scenario with each agent."""

import argparse
import signal
import subprocess
import sys
import traceback

from .machine import PACKAGES, install, leave_network
from .recording import RECORDINGS
from .scenarios import SCENARIOS
from .world import World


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
    signal.signal(signal.SIGTERM, signal.default_int_handler)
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
