"""A row of a table as a bar chart."""

import statistics
from html import escape


def bars(title: str, row: dict[str, list[float]]) -> str:
    medians = sorted((statistics.median(values), name) for name, values in row.items())
    scale = 440 / medians[-1][0]
    parts = [f'<text x="10" y="22" font-weight="bold">{escape(title)}</text>']
    for place, (median, name) in enumerate(medians):
        top, width = 38 + 28 * place, median * scale
        colour = "#1f6feb" if name.startswith("iop") else "#8b949e"
        parts += [
            f'<text x="140" y="{top + 15}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="150" y="{top}" width="{width:.0f}" height="20" fill="{colour}"/>',
            f'<text x="{156 + width:.0f}" y="{top + 15}">{median:.1f} s</text>',
        ]
    size = f'width="660" height="{46 + 28 * len(medians)}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14">'
    )
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
