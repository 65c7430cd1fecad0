"""report.html: one file that works offline.

The verdict and the bugs are plain markup. The grid is data, of which a script draws one page at a
time, so that the page stays quick however many tests there are.
"""

from __future__ import annotations

import base64
import hashlib
import json
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
from markupsafe import Markup

from orchestrator.model import picture
from orchestrator.model.bug_ids import digest
from orchestrator.model.excerpt import GAP, excerpt
from orchestrator.model.health import NOUNS, Health
from orchestrator.reports import figures, health
from orchestrator.reports.groups import STANDINGS, Group, grouped, headline, said
from orchestrator.reports.support import support_table
from orchestrator.reports.text import needed_by, one_line, plain, tally
from orchestrator.results import Bug, Result, Results

FOLDER = Path(__file__).parent
MOST_CARDS = 200  # per section; the grid has the rest
MOST_NODES = 120
MOST_LAYERS = 300
LOG_CHARACTERS = 2_000_000  # for all tests together
LEAST_ROOM_FOR_ERRORS = 1000


def render(results: Results) -> str:
    groups = grouped(results)
    sections = {name: [group for group in groups if group.standing == name] for name in STANDINGS}
    script = (FOLDER / "report.js").read_text("utf-8")
    moved, still = figures.moves(results.results)
    carded = {group.first.id for groups in sections.values() for group in groups[:MOST_CARDS]}
    worst_first = sorted(results.results, key=lambda result: not result.blocking)
    return _template().render(
        headline=headline(groups),
        moved=moved,
        still=still,
        lossy=[result for result in worst_first if figures.losses(result)],
        layered=[result for result in worst_first if result.layers and result.id not in carded],
        unhealthy=health.worth_a_card(results.results),
        results=results,
        tally=tally(results),
        sections=sections,
        most_cards=MOST_CARDS,
        support=support_table(results.results),
        backends=sorted({result.backend for result in results.results}),
        suites=sorted({result.suite for result in results.results}),
        data=_data(results, groups),
        style=Markup((FOLDER / "report.css").read_text("utf-8")),
        script=Markup(script),
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def render_cards(results: Results) -> str:
    """The cards alone, for a notebook. A frame keeps their style apart from the page's."""
    card = _template().environment.get_template("card.html.jinja").module.card  # type: ignore[attr-defined]
    style = (FOLDER / "report.css").read_text("utf-8") + ".copy { display: none; }"
    page = f"<style>{style}</style>{''.join(card(group, True) for group in grouped(results))}"
    size = "width: 100%; height: 640px; border: 0; resize: vertical"
    return Markup('<iframe sandbox style="{}" srcdoc="{}"></iframe>').format(size, page)


def _data(results: Results, groups: list[Group]) -> Markup:
    keys = {test.id: group.key for group in groups for test in group.tests}
    room = LOG_CHARACTERS // max(1, sum(bool(result.log) for result in results.results))
    tests = [_test(result, keys.get(result.id), room) for result in results.results]
    # Without "<", no text can end the script element that holds it.
    return Markup(json.dumps(tests, separators=(",", ":")).replace("<", "\\u003c"))


def _test(result: Result, group: str | None, room: int) -> dict[str, Any]:
    name = f"{result.suite}/{result.case}" if result.case else result.id
    files = filter(None, [result.bundle, *result.files])
    error = max((output.max_error for output in result.statistics), default=0)
    log = excerpt(plain(result.log or ""), room, LEAST_ROOM_FOR_ERRORS)
    fields = {
        "id": plain(result.id),
        "row": plain(f"{name} +{result.injection}" if result.injection else name),
        "suite": plain(result.suite),
        "backend": plain(result.backend),
        "operator": plain(result.operator or ""),
        "outcome": result.outcome,
        "blocking": result.blocking,
        "planted": bool(result.injection),
        "kind": result.kind,
        "stage": result.stage,
        "said": (result.message or result.reason) and excerpt(plain(said(result)), 2000),
        "seconds": result.seconds,
        "cached": result.cached,
        "group": group,
        "bug": plain(result.bug or ""),
        "culprit": plain(", ".join(result.culprit or ())),
        "metrics": {name: x for name, x in result.metrics.items() if name not in result.measures},
        "measures": [
            [plain(figures.label(name)), figures.measured(name, measure)]
            for name, measure in result.measures.items()
        ]
        + [[plain(name), str(n)] for name, n in (result.health or Health()).caches.items()],
        "changes": [plain(move.line) for move in figures.moves([result])[0]],
        "stages": result.stage_seconds,
        "error": error and f"{error:.3g}",  # as text, since JSON has no infinity
        "notes": [one_line(note) for note in result.notes],
        "log": log,
        "rest": _rest_of_log(log, result.bundle),
        "files": [[plain(file), _link(file)] for file in files],
    }
    return {key: value for key, value in fields.items() if value}


def _rest_of_log(log: str, bundle: str | None) -> str:
    if GAP not in log:
        return ""
    return "Shortened around its errors." + (
        " error.txt and log.txt in the zip have more." if bundle else ""
    )


def _test_link(test_id: str, place: str = "tests") -> str:
    return f"#{place}?test={quote(plain(test_id), safe='/@')}"


def _link(name: str) -> str:
    """Always a file beside the report, and never another scheme or host."""
    return "./" + quote(plain(name))


def _picture(bug: Bug | None) -> Markup | None:
    if not bug or not 0 < len(bug.graph) <= MOST_NODES:
        return None
    try:
        return Markup(picture.draw(bug.graph))
    except KeyError:  # an edge without its node, in a results file that was edited
        return None


def _printable(value: object) -> object:
    return plain(value) if type(value) is str else value


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(FOLDER),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(link=_link, picture=_picture, said=said, one_line=one_line)
    environment.filters.update(test_link=_test_link, needed_by=needed_by, rest_of_log=_rest_of_log)
    environment.filters.update(digest=digest, plain=plain, percent=lambda share: f"{share:.1%}")
    environment.filters.update(excerpt=excerpt)
    environment.globals.update(figures=figures, most_layers=MOST_LAYERS)
    environment.globals.update(health=health, nouns=NOUNS)
    return environment.get_template("report.html.jinja")
