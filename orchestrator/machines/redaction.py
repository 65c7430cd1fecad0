"""Make a worker's report fit to publish, and keep what it really said for matching."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from orchestrator.environments.variables import redact
from orchestrator.model.evidence import Attempt
from orchestrator.model.fingerprint import Fingerprint
from orchestrator.model.health import Event, Health
from orchestrator.model.reports import Failure, Report
from orchestrator.model.wording import normalise


def attempt_from(report: Report) -> Attempt:
    shown = replace(
        report,
        failure=report.failure and redacted(report.failure),
        skipped=report.skipped and redact(report.skipped),
        log=redact(report.log),
        notes=list(map(redact, report.notes)),
        caveats=list(map(redact, report.caveats)),
        health=report.health and redacted_health(report.health),
        statistics=[replace(x, output=redact(x.output)) for x in report.statistics],
    )
    if not (report.failure and shown.failure) or shown == report:
        return Attempt(shown)
    # Not even a digest of a secret is stored, so a failure stays the same when a token changes.
    secretless = Fingerprint.of(redacted(report.failure, only_secrets=True))
    return Attempt(shown, None, report, secretless.shown_as(Fingerprint.of(shown.failure)))


def redacted_health(health: Health) -> Health:
    """Only of secrets: it is code, and must compare with the next run's in any environment."""
    hide = partial(redact, only_secrets=True)

    def hidden(event: Event) -> Event:
        texts = ("reason", "subject", "code", "before", "after", "cure")
        changes: dict[str, Any] = {name: hide(getattr(event, name)) for name in texts}
        return replace(event, **changes)

    listings = (replace(x, lines=tuple(map(hide, x.lines))) for x in health.listings)
    return replace(health, events=tuple(map(hidden, health.events)), listings=tuple(listings))


def redacted(failure: Failure, only_secrets: bool = False) -> Failure:
    hide = partial(redact, only_secrets=only_secrets)
    message, cause = hide(failure.message), hide(failure.signature.cause)
    if message != failure.message and failure.kind != "compute":
        # A value that was normalised can no longer be found, though most of it is still there.
        cause = normalise(message)
    return replace(
        failure,
        signature=replace(failure.signature, cause=cause),
        message=message,
        traceback=hide(failure.traceback),
        origin=hide(failure.origin),
        listed=hide(failure.listed),
        mismatches=tuple(
            replace(x, name=hide(x.name), text=hide(x.text)) for x in failure.mismatches
        ),
    )
