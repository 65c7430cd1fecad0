"""Apache TVM."""

import pkgutil
from typing import Any

from orchestrator.worker.compilers.wording import Wording

WORDING = Wording(
    incidentals=((r'\bir\.Op\(.*?name="([\w.]+)".*', r"\1"), (r"\b[lg]v\d*\b", "NAME"))
)


def __getattr__(name: str) -> Any:
    """These need TVM, which the wording does not."""
    if name not in ("Tvm", "LEVELS", "make_pass"):
        raise AttributeError(name)
    return pkgutil.resolve_name(f"{__name__}.compiler:{name}")
