"""An AOTInductor package as a graph, whose eager form is the program that it was built from."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from orchestrator.model import recording
from orchestrator.model.recording import WrittenCase
from orchestrator.worker.recording import recorder, session, sites
from orchestrator.worker.recording.graphs import Graph
from orchestrator.worker.recording.origins import Unsavable
from orchestrator.worker.recording.private import Compiling
from orchestrator.worker.recording.sandbox import CannotRunEager

PROGRAM, OPTIONS = "exported.pt2", "options.json"
NOT_BUILT_HERE = "the command did not build this package, or its exported program cannot be saved"


def keep(exported: Any, options: dict[str, Any]) -> Path | None:
    """On disk, since the weights may change later, and another process may load the package."""
    try:
        current = session.current()
        folder = current.folder / recording.PACKAGES / current.new_key()
        folder.mkdir()
        plain = {k: x for k, x in options.items() if isinstance(x, bool | int | float | str)}
        (folder / OPTIONS).write_text(json.dumps(plain))
        torch.export.save(exported, folder / PROGRAM)
    except Exception:
        return None
    return folder


class Package(Graph):
    def __init__(self, name: str, digest: str) -> None:
        super().__init__()
        self.folder = session.current().folder / recording.PACKAGES / digest
        self.site = sites.Site(name, None, Compiling())

    def call(self, run: Callable[..., Any], args: tuple, kwargs: dict[str, Any]) -> Any:
        def as_graph(*args: Any, **kwargs: Any) -> Any:
            call = sites.thread.call
            return call.run_graph(self, run, args, kwargs) if call else run(*args, **kwargs)

        return recorder.record_call(self.site, as_graph, args, kwargs)

    def in_eager(self, attributes: dict[str, Any]) -> Callable[..., Any]:
        if not self.folder.exists():
            raise CannotRunEager(NOT_BUILT_HERE)
        exported = torch.export.load(self.folder / PROGRAM)
        module = exported.module()
        buffers = {name: x._version for name, x in module.named_buffers()}

        def run(*args: Any, **kwargs: Any) -> Any:
            with torch.no_grad():
                output = module(*args, **kwargs)
            has_state = any(x._version != buffers[name] for name, x in module.named_buffers())
            if has_state and self.runs > 1:
                raise CannotRunEager("the package keeps a state, which earlier calls have changed")
            return output

        return run

    def write_case(self, args: tuple, kwargs: dict[str, Any], folder: Path) -> WrittenCase:
        if not self.folder.exists():
            raise Unsavable(NOT_BUILT_HERE)
        exported = torch.export.load(self.folder / PROGRAM)
        exported.example_inputs = args, kwargs
        torch.export.save(exported, folder / PROGRAM)
        return WrittenCase(
            str(folder / PROGRAM), "aoti", options=json.loads((self.folder / OPTIONS).read_text())
        )
