"""ExecuTorch."""

from orchestrator.model.wording import Wording

WORDING = Wording(
    native_causes=("Check failed", "assert failed", "Missing operator", "Unhandled dtype")
)
