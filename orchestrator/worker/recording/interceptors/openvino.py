"""Meet the models that openvino.convert_model makes of PyTorch's, and their saved files."""

from __future__ import annotations

import os
import sys
from collections.abc import Generator
from typing import Any

from orchestrator.model.trials import Stage
from orchestrator.worker.recording.interceptors.wrapping import watch

CHANGED = "it was judged as it was converted, since the saved file takes or gives other tensors"
LATER_STAGES = [Stage("transform"), Stage("compile")]


def intercept(module: Any) -> None:
    watch(module, "convert_model", _converting)
    watch(module, "save_model", _saving)
    watch(module, "serialize", _saving)


def _converting(given: dict[str, Any]) -> Generator[None, Any, None]:
    if (torch := sys.modules.get("torch")) is None:
        return
    from orchestrator.worker.recording.exporting import files, models

    source = given["input_model"]
    is_program = isinstance(source, torch.export.ExportedProgram)
    if isinstance(source, str | os.PathLike):
        snapshot = files.by_path.get(os.path.abspath(source))
    elif is_program:
        snapshot = files.Snapshot(lambda: models.example_of(source))
        snapshot.axes = models.axes_of(source)
    else:
        is_module = isinstance(source, torch.nn.Module)
        snapshot = files.Snapshot(lambda: _example(given)) if is_module else None
    converted = yield
    if snapshot is None:
        return
    is_traced = not (is_program or given.get("dynamo"))
    first = [Stage("trace"), Stage("translate")]
    if not is_traced:
        first = [Stage("export"), Stage("translate", {"open_sizes": converted.is_dynamic()})]
    file = files.ExportedFile(snapshot, "openvino", ".xml", [*first, *LATER_STAGES])
    save = sys.modules["openvino"].save_model
    file.made(lambda folder: save(converted, folder / "model.xml", compress_to_fp16=False))
    converted._regress_file = file, _interface(converted)


def _saving(given: dict[Any, Any]) -> Generator[None, Any, None]:
    yield
    model = given.get(0) or given.get("model")
    path: Any = given.get(1) or given.get("output_model") or given.get("xml_path")
    file, interface = getattr(model, "_regress_file", (None, None))
    if file and interface == _interface(model):
        file.saved(os.fsdecode(path))
    elif file:
        file.caveat(CHANGED)


def _example(given: dict[str, Any]) -> Any:
    import numpy
    import torch

    from orchestrator.worker.recording.exporting import models

    example = given["example_input"]
    example = torch.utils._pytree.tree_map_only(numpy.ndarray, torch.tensor, example)
    if hasattr(example, "keys"):
        return models.Example(given["input_model"], (), dict(example), True).in_order_of_signature()
    args = tuple(example) if isinstance(example, list | tuple) else (example,)
    return models.Example(given["input_model"], () if example is None else args, {}, True)


def _interface(model: Any) -> list[tuple[str, str]]:
    """Preprocessing that is built in afterwards, or new sizes, would not fit the example."""
    ports = (*model.inputs, *model.outputs)
    return [(str(x.get_element_type()), str(x.get_partial_shape())) for x in ports]
