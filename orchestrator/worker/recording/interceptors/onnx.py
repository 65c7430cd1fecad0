"""Meet the files that torch.onnx.export makes."""

from __future__ import annotations

import os
from collections.abc import Generator
from typing import Any

from orchestrator.model.built_in import BUILT_IN
from orchestrator.model.trials import Stage
from orchestrator.worker.recording.interceptors.wrapping import watch

OLDEST_OPSET = 18  # that the exporter writes by itself


def intercept(module: Any) -> None:
    watch(module, "export", _exporting)
    watch(module.ONNXProgram, "save", _saving)


def _exporting(given: dict[str, Any]) -> Generator[None, Any, None]:
    from orchestrator.worker.recording.exporting import files, models

    snapshot = files.Snapshot(lambda: _example(given))
    program = yield
    if exported := getattr(program, "exported_program", None):
        snapshot.axes = models.axes_of(exported)
    elif not snapshot.obstacle:
        names, axes = list(given["input_names"] or ()), given["dynamic_axes"] or {}
        snapshot.axes = models.named_axes(snapshot.example, names, axes)
    file, target = files.ExportedFile(snapshot, "onnxruntime", ".onnx", _stages(given)), given["f"]
    if isinstance(target, str | os.PathLike):
        file.saved(target)
    elif program:
        file.made(lambda folder: program.save(folder / "model.onnx"))
    else:
        file.made(lambda folder: (folder / "model.onnx").write_bytes(_written_to(target)))
    if program:
        program._regress_file = file


def _saving(given: dict[str, Any]) -> Generator[None, Any, None]:
    yield
    file, path = getattr(given["self"], "_regress_file", None), given["destination"]
    if file and isinstance(path, str | os.PathLike):
        file.saved(path)


def _example(given: dict[str, Any]) -> Any:
    import torch

    from orchestrator.worker.recording.exporting import models

    model, args, kwargs = given["model"], given["args"], given["kwargs"]
    if isinstance(model, torch.export.ExportedProgram):
        return models.example_of(model)
    args = tuple(args) if isinstance(args, tuple) else (args,)
    if not kwargs and args and isinstance(args[-1], dict):
        args, kwargs = args[:-1], args[-1]
    if given["dynamo"]:
        return models.Example(model, args, dict(kwargs or {}))
    in_eval = getattr(given.get("training"), "name", "EVAL") == "EVAL"
    return models.Example(model, args, dict(kwargs or {}), in_eval).in_order_of_signature()


def _stages(given: dict[str, Any]) -> list[Stage]:
    """Of the fresh export on which a bug is reduced."""
    opset = given["opset_version"] or 0
    options = {"translate": {"opset": opset}} if opset >= OLDEST_OPSET else {}
    names = (x for x in BUILT_IN["onnxruntime"].stages if x != "rewrite" or given["optimize"])
    return [Stage(name, options.get(name, {})) for name in names]


def _written_to(file: Any) -> bytes:
    if hasattr(file, "getvalue"):
        return bytes(file.getvalue())
    file.flush()
    with open(file.name, "rb") as written:
        return written.read()
