"""What assert_matches raises and warns of."""

from __future__ import annotations

import importlib
from typing import Any


class CaveatWarning(UserWarning):
    """The call passed, and something weakens that pass."""


class MismatchError(AssertionError):
    """Its text has the difference, the culprit and the script. `script` is the script alone."""

    def __init__(self, text: str, script: str = "", results: Any = None) -> None:
        super().__init__(text)
        self.script, self.results = script, results

    def _repr_html_(self) -> str | None:
        from orchestrator.reports import html

        return html.render_cards(self.results) if self.results else None

    def _render_traceback_(self) -> list[str]:
        """IPython asks for this when nothing has caught the error. A terminal shows the text."""
        text = f"AssertionError: {self}"
        shown = {"text/html": self._repr_html_(), "text/plain": text}
        importlib.import_module("IPython.display").display(shown, raw=True)
        return text.splitlines()[:1]
