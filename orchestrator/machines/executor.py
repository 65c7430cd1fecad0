"""What a gate asks of the place that does its work: this machine, or a cluster."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from orchestrator.environments.facts import Environment
from orchestrator.model.evidence import Attempt, Finding, ReductionOrder
from orchestrator.model.tests import Test


class Executor(Protocol):
    """Where a gate has its work done. Any thread may call. Folders lie under `scratch`.

    Methods raise InfrastructureError, and Cancelled after `interrupt`.
    """

    scratch: Path

    def environment(self, name: str) -> Environment: ...
    def list_items(self, environment: str, source: str, options: dict[str, Any]) -> list[str]: ...
    def warm_up(self, test: Test, for_scripts: bool = False) -> None: ...
    def attempt(self, test: Test) -> Attempt: ...
    def reduce(self, test: Test, order: ReductionOrder, width: Callable[[], int]) -> Finding: ...
    def interrupt(self) -> None: ...
    def close(self) -> None: ...
