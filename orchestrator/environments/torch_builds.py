"""Where a build of torch comes from."""

from __future__ import annotations

import re
from collections.abc import Mapping

INDEX = "https://download.pytorch.org/whl"


def index_of(version: str) -> str | None:
    """For a version such as 2.13.0+cpu. None for the default build, or one from source."""
    release, _, build = version.partition("+")
    if not re.fullmatch(r"cpu|xpu|cu\d+|rocm[\d.]+", build):
        return None
    return f"{INDEX}/nightly/{build}" if ".dev" in release else f"{INDEX}/{build}"


def installer_variables(installer: str, variables: Mapping[str, str]) -> dict[str, str]:
    """What makes an installer take the build that a CI recipe prefers: "cpu", or else "auto"."""
    build = variables.get("REGRESS_TORCH_BUILD")
    if not build:
        return {}
    index = variables.get("TORCH_CPU_INDEX" if build == "cpu" else "TORCH_GPU_INDEX")
    if installer == "uv" and not index:
        return {"UV_TORCH_BACKEND": build}
    if build == "cpu":
        index = index or f"{INDEX}/cpu"
    name = "UV_INDEX" if installer == "uv" else "PIP_EXTRA_INDEX_URL"
    return {name: f"{variables.get(name, '')} {index}".strip()} if index else {}
