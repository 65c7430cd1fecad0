"""The nox sessions of a pipeline."""

from __future__ import annotations

import sys
from contextlib import suppress
from pathlib import Path

import nox

from orchestrator import cli
from orchestrator.model.errors import RED, UsageError
from orchestrator.spec.pipeline import read_toml

__all__ = ["add_sessions"]


def add_sessions(pipeline: str | Path = "pipeline.toml") -> None:
    """Call it in a noxfile. It adds `regress`, and a session for each suite and backend."""
    _add("regress", "Run the gate. Arguments after -- go to `regress run`.", pipeline, [])
    # A broken pipeline must not break nox: the session `regress` reports its mistakes.
    with suppress(UsageError, TypeError):
        tables = read_toml(Path(pipeline))
        for what in ("suite", "backend"):
            for name in tables.get(f"{what}s", ()):
                _add(f"{what}-{name}", f"Run the {what} {name}.", pipeline, [f"--{what}={name}"])


def _add(name: str, summary: str, pipeline: str | Path, flags: list[str]) -> None:
    def run(session: nox.Session) -> None:
        status = cli.main(["run", "-f", str(pipeline), *flags, *session.posargs])
        if status == RED:
            session.error("the gate is red")
        if status:
            # nox would turn any failure into status 1.
            sys.exit(status)

    run.__doc__ = summary
    nox.session(name=name, python=False, default=not flags)(run)
