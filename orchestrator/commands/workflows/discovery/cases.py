"""Gather what the case of each model needs: its imports, its constructor's call and its inputs."""

from __future__ import annotations

import ast
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.commands.workflows.discovery import importing
from orchestrator.commands.workflows.discovery.construction import Scope, parameters_of
from orchestrator.commands.workflows.discovery.dataflow import Flow
from orchestrator.commands.workflows.discovery.examples import example_of
from orchestrator.commands.workflows.discovery.project import Class, Project
from orchestrator.commands.workflows.discovery.shapes import WIDTH, input_for

IMAGE_SIDE = re.compile(r"(img|image)_size|resolution")
# A small value for a parameter that has no default, by its name. The first match wins.
USUAL_VALUES = {
    r".*(drop.*|prob)|p": 0.1,
    r".*(heads?|layers?|blocks?|depth|groups|experts)": 2,
    r"kernel_size": 3,
    r"stride": 1,
    r"patch_size": 4,
    IMAGE_SIDE.pattern: 32,
    r"(n|num|d)_\w+|\w*(dim|size|features|channels?|planes|classes|width|hidden|len|length)": WIDTH,
}
SETTINGS_PARAMETERS = ("config", "conf", "cfg", "c", "args", "params")
NO_NUMBER = re.compile(r"list|tuple|sequence|dict|str|bool|tensor|module", re.IGNORECASE)


@dataclass
class Draft:
    """A case. Each part is source text, or None where the user must fill it in."""

    model: Class
    name: str = ""
    folders: list[str] = field(default_factory=list)  # for sys.path
    imports: list[str] = field(default_factory=list)
    construction: str | None = None
    inputs: str | None = None
    parameters: list[str] = field(default_factory=list)  # of the constructor, without a default
    input_names: list[str] = field(default_factory=list)
    script_line: str | None = None  # the file:line that makes an import unsafe

    @property
    def is_complete(self) -> bool:
        return bool(self.construction and self.inputs) and not self.script_line


def drafts_for(project: Project) -> list[Draft]:
    drafts = [_draft(model, project) for model in project.models()]
    _name(drafts, project)
    return drafts


def _draft(model: Class, project: Project) -> Draft:
    draft, example = Draft(model), example_of(model, project)
    draft.parameters = list(_required(model, "__init__", project))
    draft.input_names = list(_required(model, "forward", project))
    if not project.method(model, "forward"):
        draft.input_names = ["input"]  # of an nn.Sequential
    classes = {model, *example.classes}
    if call := example.model or _usual_call(model, project, classes):
        call = ast.Call(ast.Name(model.name), call.args, call.keywords)
        draft.construction = ast.unparse(call)
        draft.inputs = _as_inputs(example.inputs, draft) or _inferred_inputs(draft, call, project)
    for one in sorted(classes, key=lambda x: (x.file.path, x.name)):
        location = importing.location_of(one.file, project)
        draft.imports.append(location.import_line(one.name))
        if location.folder.name and location.folder.as_posix() not in draft.folders:
            draft.folders.append(location.folder.as_posix())
        if line := importing.line_that_runs_on_import(one.file):
            draft.script_line = f"{one.file.path}:{line}"
    _use_own_functions(draft, project)
    return draft


def _use_own_functions(draft: Draft, project: Project) -> None:
    """A file in the form of a case or of KernelBench says itself how its model is called."""
    file, name = draft.model.file, draft.model.name
    own = {x.name: x for x in file.tree.body if isinstance(x, ast.FunctionDef) and not x.args.args}
    if name not in ("Model", "ModelNew") or "get_inputs" not in own:
        return
    location = importing.location_of(file, project)
    draft.imports.append(location.import_line("get_inputs", alias="own_inputs"))
    draft.inputs = "own_inputs()"
    if function := own.get("get_init_inputs"):
        draft.imports.append(location.import_line("get_init_inputs"))
        gives_keywords = isinstance(getattr(function.body[-1], "value", None), ast.Dict)
        draft.construction = f"{name}({'**' if gives_keywords else '*'}get_init_inputs())"


def _required(owner: Class, method: str, project: Project) -> dict[str, ast.expr | None]:
    """The parameters without a default, and their annotations."""
    if found := project.method(owner, method):
        return {name: x for name, (x, default) in parameters_of(found[1]).items() if not default}
    # Without a constructor of its own it may be a dataclass.
    fields = [x for x in owner.node.body if isinstance(x, ast.AnnAssign) and not x.value]
    return {ast.unparse(x.target): x.annotation for x in fields} if method == "__init__" else {}


def _usual_call(made: Class, project: Project, classes: set[Class]) -> ast.Call | None:
    """With a small value for each parameter that has no default. Adds the classes that it names."""
    keywords = []
    for name, annotation in _required(made, "__init__", project).items():
        value: ast.expr | None = _usual_number(name, annotation)
        settings = _settings_class(made, name, annotation, project)
        if settings and settings not in classes:  # a class may take one of its own kind
            classes.add(settings)
            value = _usual_call(settings, project, classes)
        if value is None:
            return None
        keywords.append(ast.keyword(name, value))
    return ast.Call(ast.Name(made.name), [], keywords)


def _usual_number(name: str, annotation: ast.expr | None) -> ast.Constant | None:
    kind = ast.unparse(annotation) if annotation else ""
    if NO_NUMBER.search(kind):
        return None
    found = (x for pattern, x in USUAL_VALUES.items() if re.fullmatch(pattern, name))
    value = next(found, WIDTH if kind == "int" else None)
    return None if value is None else ast.Constant(value)


def _settings_class(
    owner: Class, name: str, annotation: ast.expr | None, project: Project
) -> Class | None:
    """That of the annotation, or else for `config` the only class of the file that is named so."""
    if annotation:
        return project.class_named(annotation, owner.file)
    own = [x for alike in project.classes.values() for x in alike if x.file is owner.file]
    named = [x for x in own if x.name.endswith(("Config", "Args"))]
    return named[0] if name in SETTINGS_PARAMETERS and len(named) == 1 else None


def _as_inputs(call: ast.Call | None, draft: Draft) -> str | None:
    """A case gives a list of arguments, or else a dict of keywords."""
    if call is None or not all(x.arg for x in call.keywords):
        return None
    if not call.keywords:
        return ast.unparse(ast.List(call.args))
    if len(call.args) > len(draft.input_names):
        return None
    named = [*zip(draft.input_names, call.args, strict=False)]
    named += [(str(x.arg), x.value) for x in call.keywords]
    return f"{{{', '.join(f'{importing.quoted(k)}: {ast.unparse(v)}' for k, v in named)}}}"


def _inferred_inputs(draft: Draft, call: ast.Call, project: Project) -> str | None:
    scope = Scope(project, draft.model.file)
    args, keywords = scope.arguments(call)
    instance = scope.construct(draft.model, args, keywords)
    known = dict(instance.attributes)
    if constructor := project.method(draft.model, "__init__"):
        known |= scope.enter(*constructor, [instance, *args], keywords).names
    side = next((x for name, x in known.items() if IMAGE_SIDE.fullmatch(name)), None)
    inputs = []
    for position in range(len(draft.input_names)):
        flow = Flow(scope, set())
        flow.through_layer(instance, position)
        inputs.append(input_for(flow.steps, side))
    return f"[{', '.join(map(str, inputs))}]" if inputs and all(inputs) else None


def _name(drafts: list[Draft], project: Project) -> None:
    """After the class. Namesakes, and classes that are just called Model, add their file's path."""
    uses = Counter(_snake_case(draft.model.name) for draft in drafts)
    # A case's folder is on sys.path, where its file would hide a plain folder of the same name.
    taken = {part for file in project.files for part in file.path.parent.parts}
    for draft in drafts:
        name, path = _snake_case(draft.model.name), draft.model.file.path
        if uses[name] > 1 or (name == "model" and path != Path("model.py")):
            name = _snake_case("_".join(dict.fromkeys([*path.with_suffix("").parts, name])))
        while name in taken:
            name += "_case"
        taken.add(name)
        draft.name = name


def _snake_case(name: str) -> str:
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name)
    return re.sub(r"[\W_]+", "_", words).strip("_").lower() or "model"
