"""Draws docs/benchmarks.svg from the tables of docs/benchmarks.md, or with --check compares them.

A row is drawn if it has a ratio and a target. Its bar is how far the one is from the other.
"""

import math
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

PAGE = Path(__file__).parent.parent / "docs/benchmarks.md"
CHART = PAGE.with_suffix(".svg")
NAME = re.compile(r"\| `([a-z-]+)` \|")
VERDICT = re.compile(r"([\d.]+)[×%][^|]* \| ([\d.]+)[×%]: (met|\*\*missed\*\*) \|$")

WIDTH, TOP, LINE = 720, 48, 14
TARGET_AT, DOUBLING = 330, 64
TICKS = {-2: "4× short", -1: "2× short", 0: "target", 1: "2× ahead", 2: "4×", 3: "8×", 4: "16×"}


def margins(page: str) -> Iterator[tuple[float, str]]:
    """Each row's lead over its target, in doublings. A benchmark's later rows are numbered."""
    name, seen = "", Counter[str]()
    for line in page.splitlines():
        if named := NAME.match(line):
            name = named[1]
        seen[name] += 1
        if found := VERDICT.search(line):
            distance = abs(math.log2(float(found[1]) / float(found[2])))
            label = name if named else f"{name}, row {seen[name]}"
            yield (distance if found[3] == "met" else -distance), label


def add(parent: Element, tag: str, text: str | None = None, **attributes: float | str) -> None:
    named = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
    SubElement(parent, tag, named).text = text


def draw(rows: list[tuple[float, str]]) -> str:
    height = TOP + LINE * (len(rows) + 1)
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {WIDTH} {height}")
    svg.set("style", "font: 11px sans-serif")
    add(svg, "rect", width=WIDTH, height=height, fill="white")
    add(svg, "text", "Each benchmark against its target", x=12, y=18, font_weight="bold")
    for doublings, label in TICKS.items():
        x = TARGET_AT + DOUBLING * doublings
        add(svg, "text", label, x=x, y=TOP - 10, text_anchor="middle")
        add(svg, "path", d=f"M{x} {TOP - 4}V{height - 8}", stroke="#ddd" if doublings else "black")
    for number, (margin, label) in enumerate(rows):
        y, colour = TOP + LINE * number, "#c2410c" if margin < 0 else "#2563a8"
        add(svg, "text", label, x=180, y=y + 9, text_anchor="end")
        add(svg, "path", d=f"M{TARGET_AT} {y}h{DOUBLING * margin:.1f}v10H{TARGET_AT}", fill=colour)
    indent(svg)
    return tostring(svg, "unicode") + "\n"


if __name__ == "__main__":
    chart = draw(sorted(margins(PAGE.read_text("utf-8"))))
    if sys.argv[1:] != ["--check"]:
        CHART.write_text(chart, "utf-8")
    elif CHART.read_text("utf-8") != chart:
        sys.exit(f"{CHART.name} is out of date: run make generate")
