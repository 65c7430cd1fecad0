"""The tables of summary.md that hold figures. A step summary shows no SVG, so plots are text."""

from __future__ import annotations

from collections.abc import Iterator

from orchestrator.reports import figures
from orchestrator.reports.markdown_text import cell, code, folded, table
from orchestrator.reports.text import counted
from orchestrator.results import Result

MOST_ROWS, MOST_LAYERS, MOST_LAYER_TABLES = 10, 80, 3
PLOT_WIDTH = 17


def blocks(results: list[Result]) -> Iterator[str]:
    yield from _moved(results)
    worst_first = sorted(results, key=lambda result: not result.blocking)
    yield from _losses([result for result in worst_first if figures.losses(result)])
    for result in [result for result in worst_first if result.layers][:MOST_LAYER_TABLES]:
        yield _layers(result)


def _moved(results: list[Result]) -> Iterator[str]:
    moved, still = figures.moves(results)
    if not moved:
        yield f"{counted(still, 'figure')} compared, and none moved." if still else ""
        return
    yield "### What moved"
    heads = ["test", "figure", "against", "before and after", "change", "plot", "budget"]
    yield table(heads, [_row(move) for move in moved[:MOST_ROWS]])
    remarks = ["`╎` is no change, `●` the change, `━` its interval and `┃` the budget."]
    if undecided := sum(move.change.verdict == "undecided" for move in moved):
        remarks.append(f"**Could not decide {undecided}**: {figures.UNDECIDED}.")
    if len(moved) > MOST_ROWS:
        remarks.append(f"{len(moved) - MOST_ROWS} more are in report.html.")
    if still:
        remarks.append(f"{counted(still, 'other figure')} did not move.")
    yield " ".join(remarks)


def _row(move: figures.Move) -> list[str]:
    names = map(cell, (move.test, figures.label(move.change.name), move.change.against))
    verdict = f"**{move.verdict}**" if move.needs_a_look else move.verdict
    budget = move.budget and f"{move.budget}: {verdict}"
    return [*names, move.span, move.growth, _strip(move.plot), budget]


def _strip(plot: figures.Plot) -> str:
    def at(share: float) -> int:
        return round(share * (PLOT_WIDTH - 1))

    marks = ["━" if at(plot.low) <= n <= at(plot.high) else "·" for n in range(PLOT_WIDTH)]
    for share, mark in ((plot.unchanged, "╎"), (plot.budget, "┃"), (plot.value, "●")):
        if share is not None:
            marks[at(share)] = mark
    return code("".join(marks))


def _losses(results: list[Result]) -> Iterator[str]:
    if not results:
        return
    found = {result.id: figures.losses(result) for result in results[:MOST_ROWS]}
    names = [name for name in figures.LOSSES if any(name in row for row in found.values())]
    rows = [[cell(test), *(row.get(name, "") for name in names)] for test, row in found.items()]
    yield "### Against the float model"
    yield table(["test", *map(figures.label, names)], rows, numbers=True)
    if len(results) > MOST_ROWS:
        yield f"{len(results) - MOST_ROWS} more are in report.html."


def _layers(result: Result) -> str:
    rows = [
        [cell(x.module) + (" **keep in float**" if x.is_kept else ""), *map(_bar, x.bars)]
        for x in figures.layers(result, MOST_LAYERS)
    ]
    heads = ["module", "quantized against float", "runtime against quantized"]
    count = len(result.layers)
    worst = f", the worst {len(rows)} of {count}" if len(rows) < count else ""
    legend = f"SQNR in {code(result.id)}{worst}. A blank is exact, or could not be seen."
    return folded("The error layer by layer", f"{legend}\n\n{table(heads, rows)}")


def _bar(bar: figures.Bar) -> str:
    full = round(bar.length * PLOT_WIDTH)
    return bar.text and f"`{'█' * full}{'·' * (PLOT_WIDTH - full)}` {bar.text}"
