"""What every compiler is to the rest of the worker."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

from orchestrator import diagnostics
from orchestrator.model import health, picture
from orchestrator.model.reports import Kind, Lead
from orchestrator.model.requests import DUMPS
from orchestrator.model.trials import Backend, Checks, Fault, Promise, Stage
from orchestrator.worker.compilers import built
from orchestrator.worker.compilers.checks import only_the_broken_check
from orchestrator.worker.compilers.graphs import picture_nodes
from orchestrator.worker.compilers.names import missing_name, unknown
from orchestrator.worker.compilers.planting import Planting
from orchestrator.worker.compilers.script import Script
from orchestrator.worker.failures import Failed
from orchestrator.worker.journal import Journal
from orchestrator.worker.literals import call
from orchestrator.worker.portable import inspection
from orchestrator.worker.portable.case import Call, Case

Function = Callable[..., Any]


@dataclass(frozen=True)
class Loss:
    """The model on each side of a step that gives up precision on purpose, such as quantizing."""

    after: Function
    before: Function | None = None  # None for a file that came quantized


@dataclass(frozen=True)
class OpenSizes:
    """The sizes that a compiled model does not fix."""

    axes: dict[tuple[int, int], str]  # an input's place among the leaves and an axis, with its name
    bounds: frozenset[int] = frozenset()  # at which some range that it was exported for ends


class Compiler:
    """A compiler is the lines that `write` adds to a script. `compile` runs those very lines.

    How its errors are worded is in its package's `WORDING`, which needs no compiler loaded.
    """

    promised: frozenset[Promise] = frozenset()
    has_eager_stream: ClassVar[bool] = False
    compiles_on_first_call: ClassVar[bool] = False
    runs_as_it_is: ClassVar[bool] = False  # so only a case with a reference of its own can fail
    late_imports: ClassVar[tuple[str, ...]] = ()  # that its first compile would pay for
    takes_arrays: ClassVar[bool] = False  # of NumPy, in place of tensors
    # For each kind of built file that it runs, the stages that the file stands for.
    runs_files: ClassVar[dict[str, tuple[str, ...]]] = {}
    planting_class: ClassVar[type[Planting]] = Planting

    def __init__(self, backend: Backend, fault: Fault | None = None) -> None:
        self.backend = backend
        self.stages = self.declared_stages()
        self.running = self.stages[: backend.stop]
        self.planting = self.planting_class(fault, backend) if fault else None
        self.planted = self.planting.planted if self.planting else None
        self.reference: Function | None = None  # takes eager's place, as a quantized graph does
        self.loss: Loss | None = None
        self.file: Path | None = None  # the case's get_artifact(), once it is accepted
        self.bare: Function | None = None  # what `compile` made, without the gate's wrapping
        self.locates = False
        self.artifacts: dict[str, Any] = {}  # by stage

    @classmethod
    def warm_up(cls, model: Any, inputs: tuple[Any, ...], exported: Any) -> None:
        pass

    @staticmethod
    def settings(backend: Backend) -> list[Any]:
        """What tells a wrong result from its like on another backend. Bug ids hold its repr."""
        stages = [(x.function, x.options) for x in backend.stages if x.function or x.options]
        device = backend.provider or backend.device
        return [backend.options, stages, backend.runner, backend.torch_backend, device]

    def mark_dynamic(self, tensor: Any, axis: int) -> None:
        """Tells a compiler that compiles on its first call that this size will vary."""

    def mark_dynamic_lines(self, tensor: str, axis: str | int) -> list[str]:
        """The same in a script. Empty for a compiler that needs no marks."""
        return []

    def declared_stages(self) -> tuple[Stage, ...]:
        return self.backend.stages

    def promises(self) -> set[Promise]:
        turned = self.backend.promises
        return {name for name in (*self.promised, *turned) if turned.get(name, True)}

    def reuses_outputs(self) -> bool:
        """Whether a call overwrites what the last one returned, by design."""
        return False

    def accept(self, file: Path, journal: Journal) -> None:
        """Takes a file that was built elsewhere, or raises ValueError."""
        kind = built.kind_of(file)
        checked = [stage.name for stage in self.stages if self.checks_of(stage)]
        built.require_fit(kind, self.runs_files, self.backend.compiler, self.stages, checked)
        self.file, journal.report.built = file, kind

    def open_sizes(self) -> OpenSizes:
        """After `compile`. Only a compiler that may run a size without a guard need tell."""
        return OpenSizes({})

    def guard_against(self, call: Call) -> str | None:
        """Why torch.export's program would refuse the call, if it would."""
        return None

    def compile(self, case: Case, model: Any, journal: Journal, eager_stream: bool) -> Function:
        raise NotImplementedError

    def write(self, script: Script, eager_stream: bool) -> None:
        raise NotImplementedError

    def returns_list(self) -> bool:
        """Whether the function of its script gives a flat list, whatever the model returns."""
        return False

    def blame(self, shows: Callable[[Backend], bool | None]) -> str | None:
        """The first stage at fault in a failure at run time. `shows` is None if nothing can run."""
        culprit = self.stages[-1]
        for stop in range(len(self.stages) - 1, 0, -1):
            shown = shows(replace(self.backend, stop=stop))
            if shown is False:
                break
            culprit = self.stages[stop - 1] if shown else culprit
        return culprit.name

    def for_other_weights(self) -> Compiler:
        """One to compile the same model again, without checks."""
        return type(self)(self.backend.unchecked())

    def quicker_backend(self) -> Backend | None:
        """One that leaves out the slowest work, and still has the bugs of all that comes before."""
        return None

    def prepare_to_locate(self) -> None:
        """Before `compile`. One that can look inside its builds keeps them, and sets `locates`."""

    def locate_wrong_value(self, call: Callable[[], object]) -> list[Lead]:
        """`call` runs the compiled model once more. This process is a fork, and ends after it."""
        return []

    def locate_error(self, error: Exception) -> list[Lead]:
        """Likewise in a fork."""
        return []

    def known_parts(self) -> Collection[str]:
        """Every name that `disable` takes."""
        return ()

    def refuse_unknown_parts(self) -> None:
        """Once the case is loaded, since it may add parts of its own."""
        known = self.known_parts() if self.backend.disable else ()
        for name in self.backend.disable:
            if name not in known:
                raise unknown(f'part of "{self.backend.compiler}" to disable', name, known)

    def workaround(self, names: tuple[str, ...]) -> str:
        """Plain Python that switches these parts off, for a program that does not use regress."""
        return ""

    def before_call(self) -> None:
        """Only of the calls that are judged. `after_call` or `failed_while_running` follows."""

    def after_call(self, journal: Journal) -> None:
        """For a compiler that compiles as it runs, and can only be checked afterwards."""

    def after_runs(self, journal: Journal) -> None:
        """Once the case has been judged as it is written, before any varied run."""

    def after_error(self) -> None:
        """In place of `after_call`, when the call raised as it should."""

    def is_unsupported(self, error: Exception) -> bool:
        return False

    def failed_while_running(self, error: Exception, journal: Journal) -> Failed:
        return missing_name(error) or journal.failed(error, "run")

    def failed_while_compiling(self, error: Exception, journal: Journal) -> Failed:
        kind: Kind = "unsupported" if self.is_unsupported(error) else "compile"
        return missing_name(error) or journal.failed(error, kind)

    def checks_of(self, stage: Stage) -> dict[str, Any]:
        return _given_checks(self.backend, stage)

    def keep(self, stage: str, artifact: Any) -> None:
        self.artifacts[stage] = artifact
        diagnostics.write(f"stages/{stage}.txt", lambda: inspection.text_of(artifact))

    def inspect(self, stage: Stage, artifact: Any, journal: Journal) -> None:
        self.keep(stage.name, artifact)
        checks = self.checks_of(stage)
        if checks.pop("dump", False):
            _dump(stage.name, artifact, journal)
        self.apply_checks(stage, checks, artifact)

    def apply_checks(self, stage: Stage, checks: dict[str, Any], artifact: Any) -> None:
        for broken in inspection.broken_checks(artifact, **checks):
            failed = Failed.because("check", stage.name, ": ".join(broken[:2]), broken.cause)
            raise Failed(replace(failed.failure, reducible=broken.too_much))

    def check_line(self, script: Script, stage: Stage, *arguments: str) -> list[str]:
        checks = _given_checks(only_the_broken_check(self.backend, script.failure.signature), stage)
        if not checks:
            return []
        script.use_portable("inspection", "assert_checks")
        return [call("assert_checks", *arguments, **checks)]


def _given_checks(backend: Backend, stage: Stage) -> dict[str, Any]:
    checks = asdict(backend.checks.get(stage.name, stage.checks))
    given = {key: value for key, value in checks.items() if value != getattr(Checks(), key)}
    return {key: value for key, value in given.items() if key not in health.LIMITS}


def _dump(name: str, artifact: Any, journal: Journal) -> None:
    folder = journal.folder / DUMPS
    folder.mkdir(exist_ok=True)
    text, data = inspection.text_of(artifact), inspection.bytes_of(artifact)
    (folder / f"{name}.txt").write_text(text, encoding="utf-8")
    if data != text.encode():
        suffix = "pte" if data[4:6] == b"ET" else "so" if data[1:4] == b"ELF" else "bin"
        (folder / f"{name}.{getattr(artifact, 'suffix', suffix).lstrip('.')}").write_bytes(data)
    if nodes := picture_nodes(artifact):
        (folder / f"{name}.svg").write_text(picture.draw(nodes), encoding="utf-8")
