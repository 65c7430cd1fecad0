"""report.html: one file that works offline."""

from __future__ import annotations

import jinja2

from orchestrator.reports.text import tally
from orchestrator.results import Results


def render(results: Results) -> str:
    page = jinja2.Template("<!doctype html><h1>{{ verdict }}</h1><p>{{ tally }}", autoescape=True)
    return page.render(verdict="Red" if results.exit_status() else "Green", tally=tally(results))
