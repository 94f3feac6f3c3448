"""A screen that tmux has captured, as a picture."""

import re
from dataclasses import dataclass, replace
from html import escape

CELL, LINE, MARGIN = 8.4, 19, 14
PAPER, INK, FAINT, CHOSEN = "#0d1117", "#e6edf3", "#8b949e", "#264f78"
COLOURS = {"1": "#ff7b72", "2": "#56d364", "3": "#e3b341", "6": "#56d4dd"}


@dataclass(frozen=True)
class Pen:
    colour: str | None = None
    bold: bool = False
    dim: bool = False
    reverse: bool = False

    def after(self, sequence: str) -> "Pen":
        pen = self
        for code in re.sub(r"38;5;(\d)\b", r"3\1", sequence).split(";"):
            if code in ("", "0"):
                pen = Pen()
            elif code in ("1", "2", "7"):
                pen = replace(pen, bold=pen.bold or code == "1", dim=pen.dim or code == "2")
                pen = replace(pen, reverse=pen.reverse or code == "7")
            elif code.startswith("3"):
                pen = replace(pen, colour=COLOURS.get(code[1:]))
        return pen


def picture(screen: str, columns: int) -> str:
    """Each word is placed by its column, so the picture holds in any font."""
    pen, parts, lines = Pen(), [], screen.splitlines()
    for row, line in enumerate(lines):
        column, top = 0, MARGIN + row * LINE
        for sequence, text in re.findall(r"\x1b\[([\d;]*)m|([^\x1b]+)", line):
            if not text:
                pen = pen.after(sequence)
                continue
            if pen.reverse:
                place = f'x="{MARGIN + column * CELL:.1f}" y="{top}" width="{len(text) * CELL:.1f}"'
                parts.append(f'<rect {place} height="{LINE}" fill="{CHOSEN}"/>')
            look = f'fill="{pen.colour or (FAINT if pen.dim else INK)}"'
            look += ' font-weight="bold"' if pen.bold else ""
            for words in re.finditer(r"\S+(?: \S+)*", text):
                left, width = MARGIN + (column + words.start()) * CELL, len(words[0]) * CELL
                place = f'x="{left:.1f}" y="{top + 14}" textLength="{width:.1f}"'
                parts.append(f"<text {place} {look}>{escape(words[0])}</text>")
            column += len(text)
    size = f'width="{2 * MARGIN + columns * CELL:.0f}" height="{2 * MARGIN + len(lines) * LINE}"'
    font = 'font-family="ui-monospace, Menlo, Consolas, DejaVu Sans Mono, monospace" font-size="14"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>'
    return "\n".join([head, f'<rect {size} rx="8" fill="{PAPER}"/>', *parts, "</svg>\n"])
