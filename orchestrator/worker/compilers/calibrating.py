"""The lines that show a quantizer the case's own inputs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from orchestrator.worker.compilers.fitting import fitting
from orchestrator.worker.compilers.live import LiveScript
from orchestrator.worker.compilers.script import Script
from orchestrator.worker.failures import Failed, failure_from
from orchestrator.worker.portable.case import Call, Case


def define(script: Script, calibration: int) -> None:
    """A loop over `calibration` runs, which makes each of their calls on `prepared`."""
    if script.traits.original:
        rows = f"case.calibration({calibration})"
        script.given("calibration", rows, lambda: _checked(_case_of(script), calibration))
        script.add(
            "for calls in calibration:", "    for call in calls:", "        call.on(prepared)"
        )
    elif script.traits.calibration:
        script.add("for calls in [get_calibration()]:", "    for call in calls:")
        script.add("        prepared(*call)")
    elif script.traits.sequence:
        script.add(f"for run in range({calibration}):", "    for call in get_calls():")
        script.add("        prepared(*call)")
    else:
        script.add(f"for run in range({calibration}):", "    prepared(*get_inputs())")


def _case_of(script: Script) -> Case:
    assert isinstance(script, LiveScript)
    return script.variables["case"]


def _checked(case: Case, runs: int) -> Iterator[Iterable[Call]]:
    """What is wrong with the calibration data is the case's fault, and not the compiler's."""

    def loaded(calls: Iterable[Call]) -> Iterator[Call]:
        try:
            yield from fitting(case, calls, "get_calibration")
        except Exception as error:
            raise Failed(failure_from(error, "parse", "load")) from error

    rows = case.calibration(runs)
    return map(loaded, rows) if case.defines("get_calibration") else rows
