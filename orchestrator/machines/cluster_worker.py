"""What runs on each Dask worker: a Machine of its own, over its own copy of the project."""

from __future__ import annotations

import asyncio
import itertools
import logging
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from distributed import Scheduler, SchedulerPlugin, Worker, WorkerPlugin, get_worker
from filelock import FileLock, Timeout

from orchestrator.environments.facts import own_code
from orchestrator.machines import transfer
from orchestrator.machines.machine import Machine
from orchestrator.machines.servers import Cancelled
from orchestrator.model.bug_ids import digest
from orchestrator.model.errors import InfrastructureError, RegressError
from orchestrator.model.evidence import Attempt, Finding, ReductionOrder
from orchestrator.model.tests import Test
from orchestrator.spec.pipeline import Pipeline

T = TypeVar("T")
WithFolder = TypeVar("WithFolder", Attempt, Finding)


@dataclass(frozen=True)
class ShippedPipeline(Pipeline):
    kept: Path = Path()

    @property
    def state(self) -> Path:
        """Outside the project's files, which each run replaces."""
        return self.kept


class WorkerProject(WorkerPlugin):
    """As a plugin it also reaches the workers that join or restart in the middle of a run."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline, self.code = pipeline, own_code()
        self.packed, self.root = transfer.pack_project(pipeline)
        self.machine: Machine | None = None
        self.lock: Any = None
        self.problem = ""

    async def setup(self, worker: Worker) -> None:
        try:
            await asyncio.to_thread(self._settle, Path(worker.local_directory).parent)
        except (OSError, InfrastructureError) as error:
            self.problem = f"the Dask worker {worker.address}: {error}"

    async def teardown(self, worker: Worker) -> None:
        if self.machine:
            await asyncio.to_thread(self.machine.close)
        if self.lock:
            self.lock.release()

    def _settle(self, disk: Path) -> None:
        if own_code() != self.code:
            raise InfrastructureError("its regress is not the host's. Install the same on both.")
        # Dask's nanny sets one of its own, under which sets would go in another order than here.
        os.environ.pop("PYTHONHASHSEED", None)
        home = self._claim(disk / "regress" / digest(str(self.pipeline.path))[:12])
        shutil.rmtree(home / "project", ignore_errors=True)
        root = transfer.unpack(self.packed, home / "project") / self.root
        root.mkdir(parents=True, exist_ok=True)
        self.packed, theirs = b"", self.pipeline
        here = ShippedPipeline(root / theirs.path.name, theirs.file, theirs.cases, home / "state")
        self.machine = Machine(here, logging.getLogger("distributed.regress").info)

    def _claim(self, folder: Path) -> Path:
        """The first free home. Its path is the same in the next run, so its environments last."""
        folder.mkdir(parents=True, exist_ok=True)
        for number in itertools.count():
            with suppress(Timeout):
                self.lock = FileLock(folder / f"{number}.lock", thread_local=False)
                self.lock.acquire(timeout=0)
                break
        return folder / str(number)


class RunCleaner(SchedulerPlugin):
    """Ends a run's machines when its host is gone, even if that was killed."""

    def __init__(self, run: str, client: str) -> None:
        self.run, self.client = run, client

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        if client == self.client:
            self.task = asyncio.ensure_future(self._clear_up(scheduler))

    async def _clear_up(self, scheduler: Scheduler) -> None:
        with suppress(ValueError):  # the host did it itself
            await scheduler.unregister_worker_plugin(None, self.run)
        scheduler.remove_plugin(self.run)


def perform(run: str, work: Callable[..., T], *arguments: Any) -> T | Exception:
    """Expected errors are returned, or Dask would log each as a fault of its own."""
    project = get_worker().plugins.get(run)
    if not isinstance(project, WorkerProject):
        return Cancelled()
    if project.machine is None:
        return InfrastructureError(project.problem) if project.problem else Cancelled()
    try:
        answer = work(project.machine, *arguments)
    except (RegressError, Cancelled, OSError) as error:
        return Cancelled() if project.machine.interrupted else error
    # A worker that is shutting down may have cut the work short.
    return Cancelled() if project.machine.interrupted else answer


def attempt(machine: Machine, test: Test) -> tuple[Attempt, bytes | None]:
    return _with_archive(machine.attempt(test))


def reduce(
    machine: Machine, test: Test, order: ReductionOrder, width: int
) -> tuple[Finding, bytes | None]:
    width = min(width, get_worker().state.nthreads)
    return _with_archive(machine.reduce(test, order, lambda: width))


def _with_archive(answer: WithFolder) -> tuple[WithFolder, bytes | None]:
    if answer.folder is None:
        return answer, None
    packed = transfer.pack(answer.folder, answer.folder.rglob("*"))
    shutil.rmtree(answer.folder, ignore_errors=True)
    return answer, packed
