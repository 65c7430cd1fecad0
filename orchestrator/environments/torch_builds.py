"""Where a build of torch comes from."""

from __future__ import annotations

import re

INDEX = "https://download.pytorch.org/whl"


def index_of(version: str) -> str | None:
    """For a version such as 2.13.0+cpu. None for the default build, or one from source."""
    release, _, build = version.partition("+")
    if not re.fullmatch(r"cpu|xpu|cu\d+|rocm[\d.]+", build):
        return None
    return f"{INDEX}/nightly/{build}" if ".dev" in release else f"{INDEX}/{build}"
