"""The kinds of case, and all that the rest of regress needs to know of each."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

CaseFormat = Literal["python", "exported", "relax", "fuzzer", "operator_list", "source", "command"]

OF_A_MODEL = ("limits", "budgets", "training", "raises", "autocast")
OF_COMPILING = ("stages", "reference", "options", "disable", "runs")


@dataclass(frozen=True)
class Format:
    title: str
    module: str = "pytorch"  # under worker.formats
    is_built_in: bool = False  # it has an item's name in place of a file
    is_folder: bool = False
    # Nobody wrote it as a test, so nobody could mend one whose result proves nothing.
    is_found: bool = False
    is_listed: bool = True  # its tests are known before anything runs
    uses_compiler: bool = True  # that of its backend, which its server should warm up
    ignored_keys: tuple[str, ...] = ()  # a pipeline that gives it one of these is refused


FORMATS: dict[CaseFormat, Format] = {
    "python": Format("a Python case"),
    "exported": Format("an exported program"),
    "source": Format("a built-in case", is_built_in=True, is_found=True),
    "relax": Format("a Relax case", "relax", ignored_keys=OF_A_MODEL),
    "fuzzer": Format(
        "a fuzzer's folder", "relax", is_folder=True, is_found=True, ignored_keys=OF_A_MODEL
    ),
    "operator_list": Format(
        "an operator list",
        "operator_list",
        uses_compiler=False,
        ignored_keys=(*OF_A_MODEL, "stages", "runs"),
    ),
    "command": Format(
        "a command",
        "recorded",
        is_found=True,
        is_listed=False,
        uses_compiler=False,
        ignored_keys=(*OF_A_MODEL, *OF_COMPILING, "fullgraph", "dynamic", "torch_backend"),
    ),
}
