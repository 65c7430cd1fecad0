"""Keep this process's compile health in a file, which is right even if the program is killed."""

from __future__ import annotations

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from orchestrator.model import recording
from orchestrator.worker.health.recorder import HealthRecorder
from orchestrator.worker.recording import sandbox, session


class ProgramHealth(HealthRecorder):
    def __init__(self) -> None:
        own = session.current()
        super().__init__(own.settings.root)
        self.file = own.folder / recording.HEALTH / own.new_key()
        self.saved: object = None
        os.register_at_fork(after_in_child=self._count_anew)
        atexit.register(self.health)  # a CUDA graph may be skipped long after its compile

    @contextmanager
    def guarded(self) -> Iterator[None]:
        with super().guarded():
            yield
        state = len(self.events), self.microseconds, self.gap
        if state != self.saved and not sandbox.is_cut_off():
            self.saved = state
            try:
                recording.write(self.file, self.health())
            except OSError:
                # A stale count must not pass. To rename needs no room on the disk.
                with suppress(OSError):  # or the host has gone
                    self.file.rename(self.file.with_suffix(recording.STALE))

    def _count_anew(self) -> None:
        """The parent tells of its own graphs. The events stay, since their functions do."""
        self.file = self.file.with_name(f"{self.file.name}-{os.getpid()}")
        self.graphs = self.microseconds = 0
        self.lookups.clear()
        self.saved = len(self.events), self.microseconds, self.gap
