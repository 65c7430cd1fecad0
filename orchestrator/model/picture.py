"""Draw a graph as SVG. Host and worker both use it, so it needs the standard library alone."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element, SubElement, tostring

from orchestrator.model.reproducers import Node

FILL = {"input": "#dbeafe", "weight": "#e5e7eb", "operator": "#fef3c7", "output": "#dcfce7"}
CHARACTER_WIDTH, BOX_HEIGHT, GAP, ROW_GAP = 7.3, 40, 16, 30
LONGEST_LABEL = 60


@dataclass(frozen=True)
class Box:
    left: float
    top: float
    width: float

    @property
    def middle(self) -> float:
        return self.left + self.width / 2


def draw(nodes: Sequence[Node]) -> str:
    """`nodes` come in dependency order."""
    boxes = _lay_out(nodes)
    width = max((box.left + box.width for box in boxes.values()), default=0) + GAP
    height = max((box.top for box in boxes.values()), default=0) + BOX_HEIGHT + GAP
    svg = Element("svg", {"font-family": "monospace", "font-size": "12", "text-anchor": "middle"})
    svg.attrib.update(
        xmlns="http://www.w3.org/2000/svg",
        width=f"{width:.0f}",
        height=f"{height:.0f}",
        viewBox=f"0 0 {width:.0f} {height:.0f}",
    )
    _add(svg, "rect", width="100%", height="100%", fill="white", **{"class": "ground"})
    for node in nodes:
        for place, name in enumerate(node.inputs, 1):
            _draw_edge(svg, boxes[name], boxes[node.name], place / (len(node.inputs) + 1))
    for node in nodes:
        _draw_box(svg, node, boxes[node.name])
    return tostring(svg, encoding="unicode")


def _rows(nodes: Sequence[Node]) -> list[list[Node]]:
    depth: dict[str, int] = {}
    for node in nodes:
        depth[node.name] = max((depth[name] + 1 for name in node.inputs), default=0)
    # A weight sits just above its first user, or the top row would hold every weight of the model.
    leaves = {node.name for node in nodes if not node.inputs}
    for node in sorted(nodes, key=lambda node: -depth[node.name]):
        depth.update(dict.fromkeys(leaves.intersection(node.inputs), depth[node.name] - 1))
    rows = defaultdict(list)
    for node in nodes:
        rows[depth[node.name]].append(node)
    return _in_operand_order([rows[level] for level in sorted(rows)])


def _in_operand_order(rows: list[list[Node]]) -> list[list[Node]]:
    used: dict[str, int] = {}
    for row in reversed(rows):
        row.sort(key=lambda node: used.get(node.name, len(used)))
        for name in (name for node in row for name in node.inputs):
            used.setdefault(name, len(used))
    return rows


def _lay_out(nodes: Sequence[Node]) -> dict[str, Box]:
    rows = _rows(nodes)
    widths = {
        node.name: max(len(_fit(node.label)), len(_fit(node.type))) * CHARACTER_WIDTH + GAP
        for node in nodes
    }
    row_widths = [sum(widths[node.name] + GAP for node in row) for row in rows]
    boxes = {}
    for level, row in enumerate(rows):
        left = GAP + (max(row_widths) - row_widths[level]) / 2
        for node in row:
            boxes[node.name] = Box(left, GAP + level * (BOX_HEIGHT + ROW_GAP), widths[node.name])
            left += widths[node.name] + GAP
    return boxes


def _draw_edge(svg: Element, source: Box, target: Box, share: float) -> None:
    """Operands arrive from left to right, each at its `share` of the width."""
    start, end, x = source.top + BOX_HEIGHT, target.top, target.left + share * target.width
    curve = f"M{source.middle:.0f} {start}C{source.middle:.0f} {end} {x:.0f} {start} {x:.0f} {end}"
    _add(svg, "path", d=f"{curve}m-4 -6l4 6l4 -6", fill="none", stroke="#6b7280")


def _draw_box(svg: Element, node: Node, box: Box) -> None:
    place = {"x": box.left, "y": box.top, "width": box.width, "height": BOX_HEIGHT}
    _add(svg, "rect", **place, rx=6, fill=FILL[node.role], stroke="#6b7280", **{"class": node.role})
    _add(svg, "text", x=box.middle, y=box.top + 17, fill="#111827").text = _fit(node.label)
    _add(svg, "text", x=box.middle, y=box.top + 32, fill="#4b5563").text = _fit(node.type)


def _add(parent: Element, tag: str, **attributes: object) -> Element:
    text = {k: f"{v:.0f}" if isinstance(v, float) else str(v) for k, v in attributes.items()}
    return SubElement(parent, tag, text)


def _fit(text: str) -> str:
    text = "".join(filter(str.isprintable, text))
    return text if len(text) <= LONGEST_LABEL else text[: LONGEST_LABEL - 1] + "…"
