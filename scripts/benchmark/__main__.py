"""Runs suites, prints their tables, and writes every sample as JSON."""

import argparse
import json
import os
import platform
from collections.abc import Callable
from pathlib import Path

from . import candidates, chart, checkpoints, commands, in_view, linux, real, scale
from .measure import ROOT, Table, sh
from .tools import TOOLS, Tool


def main() -> None:
    workspaces: list[Path] = []
    projects: list[Path] = []
    tools: list[type[Tool]] = []
    suites: dict[str, Callable[[Table], None]] = {
        "job": lambda table: linux.job(table, tools),
        "rows": lambda table: linux.rows(table, tools),
        "fresh": lambda table: linux.fresh(table, tools),
        "commands": lambda table: commands.commands(table, workspaces),
        "checkpoints": checkpoints.checkpoints,
        "candidates": candidates.candidates,
        "real": lambda table: real.real(table, projects, [kind.name for kind in tools]),
        "cold": lambda table: real.real(table, projects, [kind.name for kind in tools], cold=True),
        "views": lambda table: in_view.in_view(table, projects),
        "queue": scale.queue,
        "stacks": scale.stacks,
        "large": scale.large,
        "scale": scale.scale,
    }
    parser = argparse.ArgumentParser(prog="scripts/bench DIR", description=__doc__)
    parser.add_argument("--suite", action="append", choices=suites, help="default: all")
    names = [kind.name for kind in TOOLS]
    parser.add_argument("--tool", action="append", choices=names, help="default: all")
    parser.add_argument("--runs", type=int, default=3, help="rounds; each runs every tool once")
    parser.add_argument(
        "--workspace",
        action="append",
        type=Path,
        default=[],
        help="a scratch repository in DIR, owned by `nobody`, for the commands suite",
    )
    parser.add_argument(
        "--project",
        action="append",
        type=Path,
        default=[],
        help="the same, with its dependencies installed, for the real, cold and views suites",
    )
    arguments = parser.parse_args()
    projects += [ROOT / path for path in arguments.project]
    tools += [kind for kind in TOOLS if kind.name in (arguments.tool or names)]
    workspaces += [ROOT / path for path in arguments.workspace]

    sh("git config --global user.name bench; git config --global user.email bench@example.com")
    machine = {"kernel": platform.release(), "cores": os.cpu_count(), "git": sh("git -v").strip()}
    for name in arguments.suite or suites:
        table = Table()
        for _ in range(arguments.runs):
            suites[name](table)
        print(f"\n{name}\n\n{table.markdown()}", flush=True)
        report = {"schema": 1, "machine": machine, "samples": table.samples}
        (ROOT / f"{name}.json").write_text(json.dumps(report, indent=1))
        if name == "job":
            title = "Eight tasks on the Linux tree, from start to landed"
            (ROOT / "job.svg").write_text(chart.bars(title, table.samples["whole job"]))


main()
