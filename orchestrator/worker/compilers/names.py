"""Names that a pipeline gives or regress relies on. A missing one says nothing of a compiler."""

from __future__ import annotations

import inspect
import pkgutil
import traceback
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.model.errors import no_such
from orchestrator.worker.failures import SCRIPT_FILE, Failed, failure_from, root_cause

OWN_CODE = (SCRIPT_FILE, f"{Path(__file__).parents[1]}/")
UNFIT = "regress cannot drive this version of the compiler"


def resolve(reference: str) -> Any:
    try:
        return pkgutil.resolve_name(reference)
    except Exception as error:
        raise _infrastructure_failure(f'cannot load "{reference}"', error) from error


def unknown(what: str, name: str, known: Iterable[str]) -> Failed:
    """A name that only the compiler's own environment can check."""
    return Failed.because("infrastructure", None, no_such(what, name, known))


def require(*references: str) -> None:
    """Each is a module, or the `module:attribute` of a name that is private to a compiler."""
    for reference in references:
        try:
            pkgutil.resolve_name(reference)
        except (AttributeError, ImportError) as error:
            raise _infrastructure_failure(f"{UNFIT}, which lacks {reference}", error) from error


def hook_not_called(hook: str, stage: str) -> Failed:
    return Failed.because("infrastructure", stage, f"{UNFIT}: {hook}")


def missing_name(error: Exception) -> Failed | None:
    """If regress's own code asked for a module, a member of one or a private name in vain."""
    cause = root_cause(error)
    frames = traceback.extract_tb(cause.__traceback__)
    is_name = isinstance(cause, ImportError) or (
        isinstance(cause, AttributeError)
        and (inspect.ismodule(cause.obj) or (cause.name or "").startswith("_"))
    )
    if is_name and frames and frames[-1].filename.startswith(OWN_CODE):
        return _infrastructure_failure(UNFIT, error)
    return None


def _infrastructure_failure(what: str, error: Exception) -> Failed:
    failure = failure_from(error, "infrastructure", None)
    return Failed(replace(failure, message=f"{what}: {failure.message}"))
