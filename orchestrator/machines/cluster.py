"""A Dask cluster as a place to run tests.

The gate stays on the host and asks one question per task. Dask gives a dead worker's tasks to
another, and each task has one answer, so no result is lost or doubled.
"""

from __future__ import annotations

import shutil
import tempfile
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from distributed import Client, Future, KilledWorker
from distributed.comm import get_address_host_port

from orchestrator.environments.facts import Environment
from orchestrator.machines import cluster_worker, transfer
from orchestrator.machines.machine import Machine
from orchestrator.machines.servers import Cancelled
from orchestrator.model.errors import InfrastructureError, UsageError
from orchestrator.model.evidence import Attempt, Finding, ReductionOrder
from orchestrator.model.tests import Test
from orchestrator.spec.pipeline import Pipeline

CONNECT_SECONDS = 10
WORKERLESS_SECONDS = 120  # how long a cluster may be without workers
LOOK_SECONDS = 5
TRANSFER_SECONDS = 120
TRIES = 5


class Cluster:
    def __init__(self, pipeline: Pipeline, address: str, announce: Callable[[str], None]) -> None:
        self.announce, self.run = announce, f"regress-{uuid.uuid4().hex}"
        self.interrupted = False
        self.environments: dict[str, Environment] = {}
        self.lost: str | None = None
        plugin = cluster_worker.WorkerProject(pipeline)
        self.client = _connect(address)
        self.scratch = Path(tempfile.mkdtemp(prefix="regress-"))
        try:
            self.client.register_plugin(
                cluster_worker.RunCleaner(self.run, self.client.id), self.run
            )
            self.client.register_plugin(plugin, self.run)
            if not self.client.nthreads():
                announce(f"waiting for a worker to join {address}")
                self.client.wait_for_workers(1, timeout=WORKERLESS_SECONDS)
        except Exception as error:
            self.close()
            raise InfrastructureError(
                f"the cluster at {address} cannot take the run: {error}. It needs a worker, and "
                "regress installed on the scheduler and on every worker."
            ) from None

    def threads(self) -> int:
        return max(1, sum(self.client.nthreads().values()))

    def environment(self, name: str) -> Environment:
        """All workers build it at once. One that joins later does so for its first test."""
        if name in self.environments:
            return self.environments[name]
        workers = list(self.client.nthreads())
        self.announce(f"preparing the environment {name} on the cluster")
        submit = partial(self._submit, Machine.environment, name)
        started = [submit(workers=[worker], allow_other_workers=True) for worker in workers]
        first, *others = [self._answer(future, submit) for future in started or [submit()]]
        if any(other.packages != first.packages for other in others):
            self.announce(f"the workers have different packages in the environment {name}")
        return self.environments.setdefault(name, first)

    def list_items(self, environment: str, source: str, options: dict[str, Any]) -> list[str]:
        return self._ask(Machine.list_items, environment, source, options)

    def warm_up(self, test: Test, for_scripts: bool = False) -> None:
        """Each worker warms a server when the first test for it arrives."""

    def attempt(self, test: Test) -> Attempt:
        return self._with_folder(*self._ask(cluster_worker.attempt, test))

    def reduce(self, test: Test, order: ReductionOrder, width: Callable[[], int]) -> Finding:
        return self._with_folder(*self._ask(cluster_worker.reduce, test, order, width()))

    def interrupt(self) -> None:
        self.interrupted = True

    def close(self) -> None:
        self.interrupt()
        # With the scheduler gone, there is nobody left to tell.
        if self.client.status == "running":
            with suppress(OSError, ValueError):
                self.client.unregister_worker_plugin(self.run)
        with suppress(OSError):
            self.client.close(timeout=CONNECT_SECONDS)
        shutil.rmtree(self.scratch, ignore_errors=True)

    def _ask(self, work: Callable[..., Any], *arguments: Any) -> Any:
        submit = partial(self._submit, work, *arguments)
        return self._answer(submit(), submit)

    def _submit(self, work: Callable[..., Any], *arguments: Any, **placement: Any) -> Future:
        self._check_open()
        # Wrapped, or Dask would search the arguments for tasks and futures.
        task = partial(cluster_worker.perform, self.run, work, *arguments)
        return self.client.submit(task, key=f"{work.__name__}-{uuid.uuid4().hex}", **placement)

    def _answer(self, future: Future, submit_again: Callable[[], Future]) -> Any:
        for _ in range(TRIES):
            try:
                answer = self._awaited(future)
            except KilledWorker:
                raise InfrastructureError("every Dask worker that took this task died") from None
            except CancelledError:
                self.lost = "the connection to the Dask scheduler was lost"
                raise InfrastructureError(self.lost) from None
            if not isinstance(answer, Exception):
                return answer
            if not isinstance(answer, Cancelled):
                raise answer
            time.sleep(1)  # for the scheduler to learn that this worker is leaving
            future = submit_again()
        raise InfrastructureError(f"{TRIES} Dask workers shut down while they had this task")

    def _awaited(self, future: Future) -> Any:
        ended = threading.Event()
        future.add_done_callback(lambda _: ended.set())
        looked = staffed = time.monotonic()
        while True:
            self._check_open()
            if future.done():
                # It times out if the worker died between its answer and this question.
                with suppress(TimeoutError):
                    return future.result(TRANSFER_SECONDS)
            if ended.wait(0.2):
                ended.clear()
            elif (now := time.monotonic()) - looked > LOOK_SECONDS:
                looked, staffed = now, now if self.client.nthreads() else staffed
                if now - staffed > WORKERLESS_SECONDS:
                    self.lost = f"the cluster has had no worker for {WORKERLESS_SECONDS} s"

    def _check_open(self) -> None:
        if self.interrupted:
            raise Cancelled
        if self.client.status != "running":
            self.lost = "the connection to the Dask scheduler was lost"
        if self.lost:
            raise InfrastructureError(self.lost)

    def _with_folder(self, answer: Any, packed: bytes | None) -> Any:
        if packed is None:
            return answer
        return replace(answer, folder=transfer.unpack(packed, self.scratch / uuid.uuid4().hex))


def _connect(address: str) -> Client:
    try:
        # A client that fails on the form of its address hangs the exit.
        get_address_host_port(address)
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except ValueError as error:
        raise UsageError(f'--scheduler: "{address}" is not like tcp://HOST:PORT: {error}') from None
    except TypeError as error:
        text = "needs the certificates in Dask's setting distributed.comm.tls"
        raise UsageError(f'--scheduler: "{address}" {text}: {error}') from None
    except OSError:
        raise InfrastructureError(f"no Dask scheduler answers at {address}") from None
