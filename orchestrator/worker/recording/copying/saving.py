"""Save a program's values with torch.save, although pickle would refuse some of them."""

from __future__ import annotations

import copyreg
import importlib
import inspect
import io
import operator
import pickle
import pkgutil
import sys
import threading
import types
import warnings
import weakref
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from orchestrator.worker.programs.tensors import snapshot
from orchestrator.worker.recording import origins
from orchestrator.worker.recording.copying.definitions import Definitions
from orchestrator.worker.recording.private import uncompiled

MOST_BYTES = 2 * 2**30
LARGE_STORAGE = 2**20
LOCKS = {type(make()): make for make in (threading.Lock, threading.RLock)}
# A test's `self` leads to the whole session of its runner.
RUNNERS = ("_pytest.", "pluggy.", "unittest.result", "unittest.runner", "unittest.case")


@dataclass
class Contents:
    storages: dict[int, int] = field(default_factory=dict)  # their sizes, by address
    gradients: list[tuple[Any, Any]] = field(default_factory=list)  # which pickle leaves out
    devices: set[str] = field(default_factory=set)
    requires_grad: bool = False
    unsaved: set[str] = field(default_factory=set)


@dataclass
class Saver:
    """What cannot be imported is added to `definitions`, and found again in the module `home`."""

    definitions: Definitions
    home: str

    def survey(self, value: Any) -> Contents:
        found = Contents()

        class Surveyor(self._pickler(found)):  # type: ignore[misc]
            def persistent_id(self, value: Any) -> str | None:
                if not torch.is_storage(value):
                    return None
                storage = getattr(value, "_untyped_storage", value)
                found.storages[storage._cdata] = storage.nbytes()
                return "storage"

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            Surveyor(io.BytesIO(), protocol=4).dump(value)
        return found

    def held(self) -> tuple[dict[str, Any], Contents]:
        """A value may be of a class whose methods name more values."""
        while True:
            values = {name: read() for name, read in self.definitions.held.items()}
            contents = self.survey(values)
            self.definitions.add_registrations()
            self.definitions.hold_project_variables()
            if len(values) == len(self.definitions.held):
                return values, contents

    def save(self, values: dict[str, Any], path: Path) -> Contents:
        contents = self.survey(values)
        if (size := sum(contents.storages.values())) > MOST_BYTES:
            limit = f"{size / 2**30:.1f} GiB, and the limit is {MOST_BYTES // 2**30}"
            raise origins.Unsavable(f"its inputs and state take {limit}")
        module = types.ModuleType("pickle")
        vars(module).update(vars(pickle), Pickler=self._pickler(Contents()))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.save({**values, "gradients": contents.gradients}, path, module, 4)
        return contents

    def _pickler(self, found: Contents) -> type[pickle.Pickler]:
        saver = self

        class Pickler(pickle.Pickler):
            def reducer_override(self, value: Any) -> Any:
                try:
                    return saver._reduced(value, found)
                except Exception:
                    # It need not be used. If it is, eager fails on the stand-in, and says so.
                    is_definition = inspect.isclass(value) or inspect.isfunction(value)
                    found.unsaved.add((value if is_definition else type(value)).__qualname__)
                    return object, ()

        return Pickler

    def _reduced(self, value: Any, found: Contents) -> Any:
        if (plain := uncompiled(value)) is not value and not inspect.ismethod(value):
            return operator.getitem, ([plain], 0)
        if isinstance(value, torch.Tensor):
            if _is_small_slice(value):
                return operator.getitem, ([snapshot(value).requires_grad_(value.requires_grad)], 0)
            found.devices.add(str(value.device))
            found.requires_grad |= value.requires_grad
            if value.is_leaf and value.grad is not None:
                found.gradients.append((value, value.grad))
            return NotImplemented
        if isinstance(value, types.ModuleType):
            if not (value.__name__ in sys.modules and origins.is_importable(value)):
                raise origins.Unsavable
            self.definitions.modules.add(value.__name__)
            return importlib.import_module, (value.__name__,)
        if self.definitions.can_define(value):
            return pkgutil.resolve_name, (f"{self.home}:{self.definitions.define(value)}",)
        if inspect.isclass(value) or inspect.isfunction(value):
            self.definitions.modules.add(value.__module__)
            self.definitions.reach(value)
        if value is pkgutil.resolve_name or inspect.isbuiltin(value) or inspect.isclass(value):
            return NotImplemented
        if not inspect.ismethod(value) and callable(value) and (path := origins.import_path(value)):
            return pkgutil.resolve_name, (":".join(path),)
        return self._reduced_object(value)

    def _reduced_object(self, value: Any) -> Any:
        if isinstance(value, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            return pkgutil.resolve_name, (f"torch:ops.{value}",)
        if type(value) in LOCKS:
            return LOCKS[type(value)], ()
        if isinstance(value, weakref.ref) and value() is not None:
            return weakref.ref, (value(),)
        if value is sys.stdout or value is sys.stderr:
            return pkgutil.resolve_name, ("sys:stderr",)
        if type(value).__module__.startswith(RUNNERS):
            raise origins.Unsavable
        if torch.is_storage(value) or type(value) in copyreg.dispatch_table:
            return NotImplemented
        return value.__reduce_ex__(4)


def _is_small_slice(x: torch.Tensor) -> bool:
    """As a batch is of its data set, all of which would be saved with it."""
    if type(x) is not torch.Tensor or x.layout != torch.strided or x.is_nested:
        return False
    return bool(x.untyped_storage().nbytes() > max(LARGE_STORAGE, 4 * x.nbytes))
