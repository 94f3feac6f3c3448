"""Plays a day of ten tasks in the dashboard, and writes its screen to the file that is named."""

import os
import shlex
import sys
from pathlib import Path

from real_agents.machine import install, leave_network
from real_agents.world import World

from .svg import picture

COLUMNS, ROWS = 96, 26
CART = """\
def total(items):
    return sum(item.price for item in items)
"""
SEARCH = """\
def search(products, words):
    return [it for it in products if words in it.name]
"""
BETTER_SEARCH = """\
def search(products, words):
    wanted = words.casefold().split()
    def fits(product):
        return all(word in product.name.casefold() for word in wanted)
    return [it for it in products if fits(it)]
"""


def rewrite(path: str, text: str) -> list[str]:
    return [f"read {path}", f"write {path} " + text.strip().replace("\n", "\\n")]


# An id, a prompt, more keys, and what the model does. `hang` leaves the agent at work.
DAY = [
    ("tax", "Add tax to the total", "", rewrite("cart.py", CART.replace("sum", "1.2 * sum"))),
    ("health", "Add a health check", "", ["write health.py def ok():\\n    return True"]),
    ("licence", "Add the licence", "", ["write LICENSE MIT"]),
    ("coupons", "Take coupons off", "", rewrite("cart.py", CART.replace(".price", ".net"))),
    ("search", "Ignore case", 'review = "manual"', rewrite("search.py", BETTER_SEARCH)),
    ("api-docs", "Document the API", "", ["write API.md # API\\n\\nGET /cart\\nGET /search"]),
    ("checkout", "Add a checkout", "", ["write checkout.py import cart", "hang"]),
    ("invoices", "Print invoices", "", ["read cart.py", "hang"]),
    ("login", "Limit logins", "", ["write test_login.py LIMIT = 5", "hang"]),
    ("receipts", "Mail receipts", 'after = ["invoices"]', []),
]
SETTLED = {"tax": "landed", "licence": "landed", "coupons": "blocked", "search": "reviewing"}


def play(world: World) -> str:
    def tmux(*arguments: str) -> str:
        return world.sh(shlex.join(["tmux", "-S", str(world.root / "tmux"), *arguments]))

    def is_settled() -> bool:
        states = {name: task["state"] for name, task in world.tasks().items()}
        is_due = (SETTLED | {"api-docs": "queued"}).items() <= states.items()
        return is_due and len(list(world.mock.glob("*.hung"))) == 3

    plan = 'verify = "python3 -m compileall -q ."\n'
    for name, prompt, keys, steps in DAY:
        world.script(name, *steps, "say Done.")
        plan += f'[[task]]\nid = "{name}"\nprompt = "{prompt} [mock:{name}]"\n{keys}\n'
    world.workspace = world.workspace.rename(world.root / "shop")
    world.seed(plan, **{"cart.py": CART, "search.py": SEARCH, ".gitignore": "__pycache__\n"})
    world.start("run")
    world.eventually(is_settled)
    size = ["-x", str(COLUMNS), "-y", str(ROWS)]
    tmux("-f", "/dev/null", "new", "-d", *size, os.environ["IOP"], "ui", "--no-run")
    try:
        world.eventually(lambda: "need you" in tmux("capture-pane", "-p"))
        tmux("send-keys", "3")
        world.eventually(lambda: "casefold" in tmux("capture-pane", "-p"))
        return tmux("capture-pane", "-peN")
    finally:
        tmux("kill-server")


def main() -> None:
    programs = install("claude")
    leave_network()
    world = World("claude", programs)
    try:
        Path(sys.argv[1]).write_text(picture(play(world), COLUMNS))
    finally:
        world.close()


main()
