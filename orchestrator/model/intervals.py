"""Confidence intervals for a ratio of times that is sampled until it decides.

A sample is one ratio from one set of fresh processes, so the noise between processes is in it.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from functools import cache

from orchestrator.model.measures import Measure

# Looking after every sample would find a false answer sooner or later. So the risk is shared out
# among these counts, and one more look for when the time is up.
LOOKS = (3, 4, 6, 9, 14, 20)
RISK = 0.01  # that the truth lies beyond a given end, at any of the looks
LEAST_DEVIATION = 0.01  # forks share a layout of memory, so they agree better than runs do
BETWEEN_RUNS = 0.03  # what the samples of neither run can show
ROUGH_WIDTH = 0.04


def interval(samples: Sequence[float]) -> Measure:
    """Student's, around the geometric mean of two or more."""
    logs, count = list(map(math.log, samples)), len(samples)
    deviation = max(LEAST_DEVIATION, statistics.stdev(logs))
    width = _student(count - 1, RISK / (len(LOOKS) + 1)) * deviation / math.sqrt(count)
    return _around(statistics.fmean(logs), width, count)


def rough(samples: Sequence[float]) -> Measure:
    """For a probe, which only steers a search and must make do with one sample."""
    logs = list(map(math.log, samples))
    width = (ROUGH_WIDTH + statistics.pstdev(logs)) / math.sqrt(len(logs))
    return _around(statistics.fmean(logs), width, len(logs))


def quotient(now: Measure, before: Measure) -> Measure:
    """Of two ratios from different runs."""
    width = math.hypot(width_of(now), width_of(before), BETWEEN_RUNS)
    return _around(math.log(now.value / before.value), width, now.samples)


def inverse(ratio: Measure) -> Measure:
    return _around(-math.log(ratio.value), width_of(ratio), ratio.samples)


def width_of(found: Measure) -> float:
    """From the middle to either end, as a logarithm."""
    return math.log(found.high / found.low) / 2 if found.low and found.high else 0.0


def _around(centre: float, width: float, samples: int) -> Measure:
    return Measure(math.exp(centre), math.exp(centre - width), math.exp(centre + width), samples)


@cache
def _student(freedom: int, risk: float) -> float:
    """The t that is exceeded with this probability.

    With t = sqrt(freedom) * tan(angle), the density of the angle is a power of its cosine.
    """
    steps = 20_000
    angles = [math.pi / 2 * (1 - (step + 0.5) / steps) for step in range(steps)]
    weights = [math.cos(angle) ** (freedom - 1) for angle in angles]
    tail = 2 * risk * math.fsum(weights)
    for angle, weight in zip(angles, weights, strict=True):
        if (tail := tail - weight) <= 0:
            return math.sqrt(freedom) * math.tan(angle)
    return 0.0
