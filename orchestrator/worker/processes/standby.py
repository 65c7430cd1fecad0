"""A copy of this process as it is now, kept for work that must not see what happens here later."""

from __future__ import annotations

import math
import os
import pickle
import sys
from collections.abc import Callable
from typing import Any

from orchestrator.worker.processes.children import Child


class StandbyFork:
    def __init__(self, work: Callable[[Any], None]) -> None:
        reader, self.writer = os.pipe()

        def wait_for_work() -> None:
            os.close(self.writer)
            with open(reader, "rb") as stream:
                given = pickle.load(stream)
            work(given)

        # It dies with this process, and so shares its limits.
        self.child = Child(wait_for_work, math.inf, None)
        os.close(reader)

    def run(self, given: Any) -> None:
        """Ends this process too if the work breaks."""
        with open(self.writer, "wb") as stream:
            pickle.dump(given, stream)
        ended = self.child.wait()
        if ended.status:
            print(ended.log, file=sys.stderr)
            raise SystemExit(1)
