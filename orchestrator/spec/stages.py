"""Each built-in compiler's stages: their order and their options."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ValidationError

from orchestrator.errors import no_such
from orchestrator.spec.devices import check_device
from orchestrator.spec.problems import Problem, explain
from orchestrator.spec.tables import Backend, Stage, StageChecks
from orchestrator.spec.values import IMPORTABLE, Importable, Positive, Table, listed

START = "(start)"
ORDER: dict[str, dict[str, tuple[str, ...]]] = {
    "inductor": {START: ("dynamo",), "dynamo": ("aot",), "aot": ("inductor",), "inductor": ()},
    "aoti": {START: ("export",), "export": ("package",), "package": ("load",), "load": ()},
    "tvm": {
        START: ("export",),
        "export": ("import",),
        "import": ("optimize", "build"),
        "optimize": ("build",),
        "build": (),
    },
    "executorch": {
        START: ("quantize", "export"),
        "quantize": ("export",),
        "export": ("run_passes", "to_edge", "to_edge_transform_and_lower"),
        "to_edge": ("partition", "run_passes", "to_executorch"),
        "run_passes": ("partition", "to_edge_transform_and_lower", "to_executorch"),
        "to_edge_transform_and_lower": ("run_passes", "to_executorch"),
        "partition": ("to_executorch",),
        "to_executorch": ("serialize",),
        "serialize": (),
    },
}
OTHER_TORCH_BACKEND = {START: ("dynamo",), "dynamo": ("backend",), "backend": ()}
DEFAULTS = {
    "inductor": ("dynamo", "aot", "inductor"),
    "aoti": ("export", "package", "load"),
    "tvm": ("export", "import", "optimize", "build"),
    "executorch": ("export", "to_edge_transform_and_lower", "to_executorch", "serialize"),
}
CANNOT_RUN = {"import", "optimize"}
NEED_EDGE = {"partition", "to_executorch"}
MAKE_EDGE = {"to_edge", "to_edge_transform_and_lower"}
ONLY_FOR = {
    "inductor": ("fullgraph", "dynamic", "torch_backend"),
    "executorch": ("runner",),
    "tvm": ("opt_level", "target", "passes"),
}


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
    names = ("dynamo", "backend") if backend.torch_backend else DEFAULTS.get(backend.compiler, ())
    return [Stage(name=name) for name in names]


def options_of(backend: Backend, stage: Stage) -> dict[str, Any]:
    given = stage.model_extra or {}
    if stage.function or backend.compiler not in ORDER:
        return given
    return OPTIONS.get(stage.name, NoOptions).model_validate(given).model_dump(exclude_none=True)


def check_compiler(backend: Backend) -> Iterator[Problem]:
    if backend.compiler not in ORDER and not IMPORTABLE.fullmatch(backend.compiler):
        text = no_such("compiler", backend.compiler, ORDER)
        yield Problem(("compiler",), f'{text} One of your own is "module:function".')
        return
    yield from check_device(backend)
    for compiler, keys in ONLY_FOR.items():
        for name in keys:
            if name in backend.model_fields_set and backend.compiler != compiler:
                yield Problem((name,), f'only the compiler "{compiler}" takes this key')
    if backend.compiler == "executorch" and backend.options:
        yield Problem(("options",), "executorch takes its options on its stages")
    if backend.stages == []:
        yield Problem(("stages",), "the list is empty. Name a stage, or leave the key out")
    if backend.stages and backend.compiler in ORDER:
        yield from _check_order(backend, backend.stages)
        yield from _check_options(backend, backend.stages)


def _check_order(backend: Backend, stages: list[Stage]) -> Iterator[Problem]:
    order = OTHER_TORCH_BACKEND if backend.torch_backend else ORDER[backend.compiler]
    previous, has_edge = START, False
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
    if previous in CANNOT_RUN:
        yield Problem(("stages",), f'nothing can run after "{previous}". End with "build"')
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
            table = OPTIONS.get(stage.name, NoOptions)
            for problem in explain(error, table, also_valid=Stage.model_fields):
                yield problem.under("stages", index)
