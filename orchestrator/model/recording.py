"""What a captured program leaves on disk of its compiled calls. Standard library only."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

FOLDER_VARIABLE, TEST_VARIABLE = "REGRESS_CAPTURE", "PYTEST_CURRENT_TEST"
# Names in the folder of one call, which is an ordinary case with its data.
FACTS, CASE, BEFORE, AFTER = "call.json", "captured.py", "before.pt", "after.pt"

SPELLED = "spelled.py"  # the same case, with its data as source

NO_ERROR = "raises"  # the cause of a failure where only eager raises

State = Literal["saving", "running", "returned", "raised"]


@dataclass
class RecordedCall:
    name: str  # the pytest test or the file, and what was compiled
    graph: str  # shared by the calls that followed one compilation
    series: str  # shared by all calls of one compiled function
    caller: str  # file:line
    interpreter: str
    state: State = "saving"
    compiled: bool = False  # Dynamo has made a graph of it
    obstacle: str | None = None  # why it cannot be judged
    defined: str = ""  # file:line
    lines: dict[str, str] = field(default_factory=dict)  # file:line, by line of the case
    form: str = ""  # calls of one form fit one case
    unsaved: list[str] = field(default_factory=list)  # the types of objects that were left out
    error: dict[str, str] = field(default_factory=dict)
    backend: str | None = None  # a name or module:function. None is Inductor
    backend_obstacle: str | None = None  # why it cannot be compiled again
    options: dict[str, Any] = field(default_factory=dict)
    fullgraph: bool = False
    dynamic: bool | None = None
    grad_enabled: bool = False  # and something requires gradients
    gradients: bool = False  # they flow from its outputs
    autocast: str | None = None
    device: str = "cpu"
    tf32: bool = False
    seconds: float = 0.0

    def save(self, folder: Path) -> None:
        partial = folder / f"{FACTS}.partial"
        partial.write_text(json.dumps(asdict(self)))
        partial.replace(folder / FACTS)

    @classmethod
    def load(cls, folder: Path) -> RecordedCall:
        return cls(**json.loads((folder / FACTS).read_text()))
