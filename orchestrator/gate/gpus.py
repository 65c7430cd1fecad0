"""Share each GPU among the tests of all backends that name it."""

from __future__ import annotations

from collections.abc import Mapping

from orchestrator.gate.scheduler import Pool
from orchestrator.model.device_names import gpu_of
from orchestrator.spec.tables import Backend

JOBS_PER_GPU = 4  # each holds a CUDA context, and compiling keeps it off the GPU most of the time


def pools_of(backends: Mapping[str, Backend]) -> list[Pool]:
    """A backend's own `jobs` may raise the limit of its GPU."""
    users: dict[str, dict[str, int]] = {}
    for name, backend in backends.items():
        if gpu := gpu_of(backend.device):
            users.setdefault(gpu, {})[name] = backend.jobs or 0
    return [Pool(frozenset(jobs), max(JOBS_PER_GPU, *jobs.values())) for jobs in users.values()]
