"""Where a program calls compiled code, and what each of its threads is in the middle of."""

from __future__ import annotations

import inspect
import threading
from types import CodeType
from typing import Any

import torch

from orchestrator.worker.recording import private
from orchestrator.worker.recording.history import Rewinder
from orchestrator.worker.recording.sampling import ChangeDetector

MODULE_CALL = torch.nn.Module.__call__


class Thread(threading.local):
    call: Any = None  # the recorder's Call that is under way
    code: CodeType | None = None  # that Dynamo is compiling
    is_eager = False  # as all is in a twin
    is_paused = False  # for assert_matches, which judges its own calls


thread = Thread()


class Site:
    """One result of torch.compile, or one package that was loaded."""

    def __init__(self, target: Any, plain: Any, compiling: private.Compiling) -> None:
        """`plain` is the function in eager. Without one, only graphs are judged."""
        self.target, self.plain, self.compiling = target, plain, compiling
        self.changes, self.rewinder, self.is_new = ChangeDetector(), Rewinder(), True
        self.replays = compiling.replays
        self.was_whole = True  # in its last judged call

    def starts_in(self, code: CodeType | None) -> bool:
        """Whether a call runs no Python of the program's before and after that frame."""
        entries, module = [self.plain], self.target
        is_plain_module = inspect.getattr_static(type(module), "__call__", None) is MODULE_CALL
        if is_plain_module and not private.has_call_hooks(module):
            entries.append(module.forward)
        codes = (getattr(x, "__code__", None) for x in entries)
        return code in filter(None, codes)

    def in_eager(self, *args: Any, **kwargs: Any) -> Any:
        thread.is_eager = True
        try:
            return self.plain(*args, **kwargs)
        finally:
            thread.is_eager = False
