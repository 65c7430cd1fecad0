"""This machine as a place to run tests: its environments, servers and scratch folders."""

from __future__ import annotations

import itertools
import shutil
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from orchestrator.environments import facts
from orchestrator.environments.builds import Builder
from orchestrator.environments.facts import Environment
from orchestrator.environments.variables import redact
from orchestrator.machines.findings import blamed, findings_in, first_verified
from orchestrator.machines.memory import memory_is_short
from orchestrator.machines.racing import with_rival
from orchestrator.machines.redaction import attempt_from
from orchestrator.machines.servers import Cancelled, Server
from orchestrator.machines.turns import Turns
from orchestrator.model.built_in import BUILT_IN
from orchestrator.model.device_names import OUT_OF_MEMORY, gpu_of, is_cpu
from orchestrator.model.errors import InfrastructureError, UsageError
from orchestrator.model.evidence import Attempt, Finding, ReductionOrder
from orchestrator.model.reports import Exit
from orchestrator.model.requests import (
    DUMPS,
    FUNCTION,
    WIDTH,
    WRITTEN,
    ListItems,
    MakeStubs,
    Reduce,
    Request,
    RunScript,
    RunTrial,
    SeekCulprit,
    Stubs,
    WarmUp,
)
from orchestrator.model.tests import Test
from orchestrator.model.trials import Trial
from orchestrator.spec.pipeline import Pipeline

START_UP_SECONDS = 120  # what a fresh interpreter may take beyond its test's limit
WAITS_BEFORE_NEWS = 10  # of a tenth of a second
SCRIPT_IS_READY = "{}: {}/repro.py is verified, and goes into the zip once the culprit is found"


class Machine:
    def __init__(self, pipeline: Pipeline, announce: Callable[[str], None]) -> None:
        self.pipeline, self.announce = pipeline, announce
        self.scratch = Path(tempfile.mkdtemp(prefix="regress-"))
        self.builder = Builder(pipeline.root, pipeline.state, announce)
        self.prepared: dict[str, Environment | InfrastructureError] = {}
        self.preparing: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self.servers: dict[tuple[str, WarmUp], Server] = {}
        self.numbers = itertools.count()
        self.interrupted = False
        self.turns = Turns()  # a timing has the machine to itself
        self.gpu_turns: dict[str | None, Turns] = defaultdict(Turns)

    def environment(self, name: str) -> Environment:
        with self.preparing[name]:
            if name not in self.prepared:
                self.prepared[name] = self._prepare(name)
        # One that is ready stays so after an interrupt, when the best so far is still published.
        if isinstance(prepared := self.prepared[name], InfrastructureError):
            raise Cancelled if self.interrupted else InfrastructureError(str(prepared))
        return prepared

    def list_items(self, environment: str, source: str, options: dict[str, Any]) -> list[str]:
        def request(folder: str) -> ListItems:
            return ListItems(source, options, str(self.pipeline.root), folder)

        listing, _ = self._ask(self._server(environment, WarmUp(None)), request)
        if listing.error:
            error = UsageError if listing.bad_options else InfrastructureError
            raise error(redact(f'the source "{source}" cannot be listed: {listing.error}'))
        return list(listing.items)

    def warm_up(self, test: Test, for_scripts: bool = False) -> None:
        server = (
            self._server(test.environment, warm_up_for_scripts(test.trial))
            if for_scripts
            else self._server_of(test)
        )
        with self.turns.together():
            server.start()

    def attempt(self, test: Test) -> Attempt:
        gpu = self.gpu_turns[gpu_of(test.trial.backend.device)]
        with self._turn(test) as test:
            with gpu.together():
                attempt = self._attempt(test)
            if attempt.failure and attempt.failure.signature.cause == OUT_OF_MEMORY:
                # Other tests may have taken the room.
                with gpu.alone():
                    return self._attempt(test)
            return attempt

    def reduce(self, test: Test, order: ReductionOrder, width: Callable[[], int]) -> Finding:
        with self._turn(test) as test, self.gpu_turns[gpu_of(test.trial.backend.device)].together():
            # Probes that are timed must not run side by side.
            return self._reduce(test, order, (lambda: 1) if test.trial.race else width)

    @contextmanager
    def _turn(self, test: Test) -> Iterator[Test]:
        # An install takes a turn of its own, so it must not begin inside this one.
        race = test.trial.race
        for name in (test.environment, race and race.rival and race.rival.environment):
            if name:
                self.environment(name)
        with (
            self.turns.alone() if test.trial.race else self.turns.together(),
            with_rival(test, self.scratch, self._attempt) as test,
        ):
            yield test

    def _attempt(self, test: Test) -> Attempt:
        when, trial = self.pipeline.file.diagnostics.when, self._here(test)
        report, folder = self._ask(
            self._server_of(test),
            lambda at: RunTrial(trial, at, when, expect_failure=not trial.job.is_first),
        )
        attempt = attempt_from(report)
        if any((folder / name).exists() for name in (WRITTEN, DUMPS)):
            return replace(attempt, folder=folder)
        shutil.rmtree(folder, ignore_errors=True)
        return attempt

    def _reduce(self, test: Test, order: ReductionOrder, width: Callable[[], int]) -> Finding:
        folders: list[Path] = []

        def request(folder: str) -> Reduce:
            folders.append(Path(folder))
            offer_cores()
            seconds = order.seconds if order.search else None
            facts = order.report, seconds, order.intermittent, order.known_bugs
            return Reduce(self._here(test), folder, *facts)

        def offer_cores() -> None:
            (folders[-1] / WIDTH).write_text(str(width()))

        ended = None
        with suppress(Cancelled):
            ended, _ = self._ask(self._server_of(test), request, offer_cores)
        findings = findings_in(folders[-1], test, ended) if folders else []
        if findings:
            found = findings[0]
            if order.search:
                found = self._checked(test, order, findings, folders[-1], width)
            # The other steps may hold a large model's weights many times over.
            kept = found.folder.rename(self.scratch / str(next(self.numbers)))
            shutil.rmtree(folders[-1], ignore_errors=True)
            return replace(found, folder=kept)
        if ended is None:
            raise Cancelled
        raise InfrastructureError(f"no reproducer was written: {redact(ended.log[-2000:])}")

    def run_script(self, test: Test, folder: Path, may_fork: bool) -> Exit:
        """Runs the folder's repro.py in a new interpreter, which may have its imports behind it."""
        trial = test.trial
        warm_up = warm_up_for_scripts(trial) if may_fork else WarmUp(None)
        limits = trial.timeout + START_UP_SECONDS, trial.memory
        request = RunScript(str(folder), *limits, in_fork=bool(warm_up.preload))
        return self._server(test.environment, warm_up).ask(lambda: request, lambda: None)

    def make_stubs(self, environment: str, request: Callable[[str], MakeStubs]) -> Stubs:
        """`request` is given a scratch folder."""
        return self._ask(self._server(environment, WarmUp(None)), request)[0]

    def interrupt(self) -> None:
        self.interrupted = True
        self.builder.close()
        for server in list(self.servers.values()):
            server.interrupt()

    def close(self) -> None:
        self.interrupt()
        for server in self.servers.values():
            server.stop()
        shutil.rmtree(self.scratch, ignore_errors=True)

    def _prepare(self, name: str) -> Environment | InfrastructureError:
        spec = self.pipeline.file.environments[name]
        try:
            with self.turns.together():
                return facts.inspect(self.pipeline.root, self.builder.prepare(name, spec), spec)
        except (InfrastructureError, OSError) as error:
            return InfrastructureError(str(error))

    def _here(self, test: Test) -> Trial:
        return replace(test.trial, root=str(self.pipeline.root))

    def _server_of(self, test: Test) -> Server:
        preload = tuple(self.pipeline.file.environments[test.environment].preload)
        return self._server(test.environment, replace(warm_up_for(test), preload=preload))

    def _server(self, name: str, warm_up: WarmUp) -> Server:
        if (name, warm_up) not in self.servers:
            log = self.scratch / f"server-{next(self.numbers)}.log"
            server = Server(self.environment(name), warm_up, log, self.announce)
            self.servers.setdefault((name, warm_up), server)
        server = self.servers[name, warm_up]
        if self.interrupted:
            raise Cancelled
        if len(self.servers) > 1 and memory_is_short():
            for other in set(self.servers.values()) - {server}:
                other.stop_if_idle()
        return server

    def _ask(
        self,
        server: Server,
        request: Callable[[str], Request],
        waiting: Callable[[], None] = lambda: None,
    ) -> tuple[Any, Path]:
        folders: list[Path] = []

        def in_new_folder() -> Request:
            folders.append(self.scratch / str(next(self.numbers)))
            folders[-1].mkdir()
            return request(str(folders[-1]))

        return server.ask(in_new_folder, waiting), folders[-1]

    def _checked(
        self,
        test: Test,
        order: ReductionOrder,
        findings: list[Finding],
        scratch: Path,
        width: Callable[[], int],
    ) -> Finding:
        """Verifies the script and seeks the culprit, side by side if there is a core for each."""
        seconds = max(order.seconds - findings[0].record.seconds, order.least_for_culprit)
        facts = order.report, seconds, findings[0].record.intermittent
        request = SeekCulprit(self._here(test), str(scratch), *facts)

        def offer_cores() -> None:
            (scratch / WIDTH).write_text(str(width()))

        def wait_for_culprit() -> None:
            offer_cores()
            # As a rule the culprit follows at once, but its proof compiles the whole model.
            if verified.done() and next(waits) == WAITS_BEFORE_NEWS and verified.result().verified:
                self.announce(SCRIPT_IS_READY.format(test.id, verified.result().folder))

        is_serial = width() == 1  # asked first, so that a dropped head start verifies nothing
        ended, waits = None, itertools.count()
        with ThreadPoolExecutor(1) as pool:
            verified = pool.submit(self._verified, test, findings)
            if is_serial:
                verified.result()
            with suppress(Cancelled):
                ended = self._server_of(test).ask(lambda: request, wait_for_culprit)
        return blamed(verified.result(), findings[0], scratch, ended)

    def _verified(self, test: Test, findings: list[Finding]) -> Finding:
        return first_verified(findings, partial(self.run_script, test))


def warm_up_for(test: Test) -> WarmUp:
    backend, case = test.trial.backend, test.trial.case
    if backend.isolation == "fresh":
        return WarmUp(None)
    if not case.kind.uses_compiler:
        return WarmUp(FUNCTION, device=backend.device)
    compiler = backend.compiler if backend.compiler in BUILT_IN else FUNCTION
    # Loading the operator database changes torch's global settings, so it gets its own server.
    return WarmUp(compiler, (case.location,) if case.operator else (), device=backend.device)


def warm_up_for_scripts(trial: Trial) -> WarmUp:
    backend = trial.backend
    is_usual = backend.isolation == "fork" and is_cpu(backend.device) and not backend.torch_backend
    compiler = BUILT_IN.get(backend.compiler)
    is_whole = compiler and tuple(stage.name for stage in backend.stages) == compiler.stages
    return WarmUp(
        None, preload=compiler.script_imports if compiler and is_usual and is_whole else ()
    )
