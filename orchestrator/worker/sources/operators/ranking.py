"""Picks the samples that are likeliest to show a bug. Sample 0 is often a scalar or empty."""

import itertools
from collections import Counter

import torch

from orchestrator.worker.sources.operators import database
from orchestrator.worker.sources.operators.database import Sample
from orchestrator.worker.sources.operators.exclusions import is_fair

SAMPLES_RANKED = 150  # a few operators have thousands
USUAL_CONSTANTS = (None, 0, 1, "cpu", "mean", "linear", "zeros", torch.preserve_format)
READABLE_ELEMENTS = 300


def best_samples(operator: str, dtype: str, count: int) -> list[Sample]:
    samples = database.samples(operator, dtype, count=max(SAMPLES_RANKED, count))
    ranked = _varied_first(sorted(samples, key=_promise, reverse=True))
    best = itertools.islice(filter(is_fair, ranked), count)
    return sorted(best, key=lambda sample: sample.index)


def _promise(sample: Sample) -> tuple[int, ...]:
    sizes = [tensor.numel() for tensor in sample.tensors]
    unusual = [value for value in sample.constants if _is_unusual(value, sample)]
    negative = [value for value in unusual if isinstance(value, int) and value < 0]
    return (
        all(sizes),
        not sizes or sizes[0] > 3,
        len(sizes) + len(unusual) + bool(negative),
        # The largest that is still readable, or else the smallest.
        sum(sizes) if sum(sizes) <= READABLE_ELEMENTS else -sum(sizes),
    )


def _is_unusual(value: object, sample: Sample) -> bool:
    if isinstance(value, torch.dtype):
        return value != getattr(torch, sample.dtype)
    if value == "none":  # the default of gelu's approximate, but not of a loss's reduction
        return "approximate" not in sample.kwargs
    return value is True or value not in USUAL_CONSTANTS  # True equals 1


def _varied_first(samples: list[Sample]) -> list[Sample]:
    """Move back the samples whose constants an earlier one already has."""
    seen: Counter[str] = Counter()
    repeats = {}
    for sample in samples:
        constants = repr(sample.constants)
        repeats[sample.index] = seen[constants]
        seen[constants] += 1
    return sorted(samples, key=lambda sample: repeats[sample.index])
