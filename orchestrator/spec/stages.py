"""The options of the built-in compilers' stages, and the checks of a backend against them."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ValidationError, ValidationInfo, create_model, field_validator

from orchestrator.model.built_in import BUILT_IN, START, BuiltIn
from orchestrator.model.errors import no_such
from orchestrator.spec.devices import check_device
from orchestrator.spec.problems import Problem, explain
from orchestrator.spec.tables import Backend, Stage, StageChecks
from orchestrator.spec.values import IMPORTABLE, Importable, Positive, Strings, Table, listed

OTHER_TORCH_BACKEND = BuiltIn("", ("dynamo", "backend"))
NEED_EDGE = {"partition", "to_executorch"}
MAKE_EDGE = {"to_edge", "to_edge_transform_and_lower"}


class Named(Table):
    name: str
    options: dict[str, Any] = {}  # noqa: RUF012


def _named_table(value: object) -> object:
    return {"name": value} if isinstance(value, str) else value


Passes = Annotated[list[Annotated[Named, BeforeValidator(_named_table)]], BeforeValidator(listed)]


class Quantize(Table):
    quantizer: Literal["xnnpack"] | Importable = "xnnpack"
    options: dict[str, Any] | None = None
    dynamic: bool = False
    per_channel: bool = False
    calibration: Positive = 8
    keep_in_float: Strings | None = None

    @field_validator("options")
    @classmethod
    def _without_keys_of_the_stage(cls, options: Any, info: ValidationInfo) -> Any:
        # A quantizer of the user's own may take any name.
        misplaced = sorted(cls.model_fields.keys() & (options or {}))
        if misplaced and info.data.get("quantizer") == "xnnpack":
            raise ValueError(f'"{misplaced[0]}" is a key of the stage. Put it beside "name"')
        return options


class Export(Table):
    strict: bool = False


class RunPasses(Table):
    passes: Passes


class ToEdge(Table):
    etrecord: bool = False


class Partition(Table):
    partitioner: Literal["xnnpack", "none"] | Importable = "xnnpack"
    options: dict[str, Any] | None = None


class Lower(ToEdge, Partition):
    passes: Passes | None = None


class Serialize(Table):
    golden: bool = False


class NoOptions(Table):
    pass


OPTIONS: dict[str, type[Table]] = {
    "quantize": Quantize,
    "export": Export,
    "run_passes": RunPasses,
    "to_edge": ToEdge,
    "partition": Partition,
    "to_edge_transform_and_lower": Lower,
    "serialize": Serialize,
}


def stages_of(backend: Backend) -> list[Stage]:
    """A compiler of the user's own has no default here: only its worker can read its stages."""
    if backend.stages is not None:
        return backend.stages
    return [Stage(name=name) for name in found.stages] if (found := _built_in(backend)) else []


def _built_in(backend: Backend) -> BuiltIn | None:
    return OTHER_TORCH_BACKEND if backend.torch_backend else BUILT_IN.get(backend.compiler)


def options_of(backend: Backend, stage: Stage) -> dict[str, Any]:
    given = stage.model_extra or {}
    if stage.function or backend.compiler not in BUILT_IN:
        return given
    table = _options_table(backend.compiler, stage.name)
    return table.model_validate(given).model_dump(exclude_none=True)


@cache
def _options_table(compiler: str, stage: str) -> type[Table]:
    if (types := BUILT_IN[compiler].options.get(stage)) is None:
        return OPTIONS.get(stage, NoOptions)
    checked: dict[Any, Any] = {int: Positive, dict: dict[str, Any]}
    fields: Any = {name: (checked.get(kind, kind) | None, None) for name, kind in types.items()}
    return create_model(stage, __base__=Table, **fields)


def check_compiler(backend: Backend) -> Iterator[Problem]:
    if backend.compiler not in BUILT_IN and not IMPORTABLE.fullmatch(backend.compiler):
        text = no_such("compiler", backend.compiler, BUILT_IN)
        yield Problem(("compiler",), f'{text} One of your own is "module:function".')
        return
    yield from check_device(backend)
    for name in sorted(backend.model_fields_set):
        takers = [compiler for compiler, built_in in BUILT_IN.items() if name in built_in.keys]
        if takers and backend.compiler not in takers:
            named = " or ".join(f'"{compiler}"' for compiler in takers)
            yield Problem((name,), f"only the compiler {named} takes this key")
    if backend.compiler == "executorch" and backend.options:
        yield Problem(("options",), "executorch takes its options on its stages")
    if backend.stages == []:
        yield Problem(("stages",), "the list is empty. Name a stage, or leave the key out")
    if backend.stages and backend.compiler in BUILT_IN:
        yield from _check_order(backend, backend.stages)
        yield from _check_options(backend, backend.stages)
        yield from _check_keys_are_used(backend, backend.stages)


def _check_keys_are_used(backend: Backend, stages: list[Stage]) -> Iterator[Problem]:
    running = {stage.name for stage in stages if not stage.function}
    for key, users in BUILT_IN[backend.compiler].used_by.items():
        if key in backend.model_fields_set and running.isdisjoint(users):
            yield Problem((key,), f'no stage takes this key. It is for "{users[0]}"')


def _check_order(backend: Backend, stages: list[Stage]) -> Iterator[Problem]:
    built_in = _built_in(backend) or OTHER_TORCH_BACKEND
    order, previous, has_edge = built_in.order, START, False
    for index, stage in enumerate(stages):
        allowed = [name for name in order[previous] if has_edge or name not in NEED_EDGE]
        if stage.name not in allowed:
            if stage.name not in order:
                text = no_such("stage", stage.name, order.keys() - {START})
            elif stage.name in order[previous]:
                text = f'"{stage.name}" needs an edge program, and no earlier stage makes one.'
            else:
                text = f'"{stage.name}" cannot come after {previous}.'
            options = ", ".join(allowed) or "nothing"
            yield Problem(("stages", index), f"{text} After {previous} may come: {options}")
            return
        previous, has_edge = stage.name, has_edge or stage.name in MAKE_EDGE
    if previous in built_in.cannot_end:
        text = f'nothing can run after "{previous}". End with "{built_in.stages[-1]}"'
        yield Problem(("stages",), text)
    if previous not in ("to_executorch", "serialize"):
        if backend.runner:
            yield Problem(("runner",), 'a runner needs a .pte file. End with "serialize"')
        for index, stage in enumerate(stages):
            if (stage.model_extra or {}).get("etrecord") and stage.name in MAKE_EDGE:
                text = 'an ETRecord is made with the program. Go on to "to_executorch"'
                yield Problem(("stages", index, "etrecord"), text)


def _check_options(backend: Backend, stages: list[Stage]) -> Iterator[Problem]:
    for index, stage in enumerate(stages):
        if stage.function and backend.compiler == "inductor":
            text = "torch.compile calls its own stages. Give your function as torch_backend"
            yield Problem(("stages", index, "function"), text)
        if (backend.compiler, stage.name) == ("aoti", "load"):
            for key in sorted(stage.model_fields_set & StageChecks.model_fields.keys() - {"name"}):
                text = 'a loaded model has no graph to look at. Put this on "package"'
                yield Problem(("stages", index, key), text)
        try:
            options_of(backend, stage)
        except ValidationError as error:
            table = _options_table(backend.compiler, stage.name)
            for problem in explain(error, table, also_valid=Stage.model_fields):
                yield problem.under("stages", index)
