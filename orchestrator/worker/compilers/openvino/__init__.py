"""OpenVINO."""

from orchestrator.model.wording import Wording

WORDING = Wording(
    incidentals=(
        (r"(?:\w+/)?aten(?:\.|::)[\w.]+/\w+|__module\.\S+", "NAME"),
        (r"(?<=with name ')[^']*|(?<=with friendly_name ')[^']*", "NAME"),
    ),
    preambles=(
        r"Exception from src/\S+:\d+:",
        r"Check '[^\n]*' failed at src/\S+:\d+:",
        r"While validating node '[^\n]*':",
        r"FrontEnd API failed with \w+:",
        r"Model wasn't fully converted\.(?: Failed operations detailed log:)?",
        r"-- [^\n]* with a message:",
        r"Exception happened during conversion of op[^\n]*",
        r"Summary:|--(?= )",
    ),
)
