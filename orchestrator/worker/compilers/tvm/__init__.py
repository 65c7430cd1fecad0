"""Apache TVM."""

from orchestrator.model.wording import Wording

WORDING = Wording(
    incidentals=((r'\bir\.Op\(.*?name="([\w.]+)".*', r"\1"), (r"\b[lg]v\d*\b", "NAME"))
)
