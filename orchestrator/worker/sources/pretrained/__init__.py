"""Real models with their real weights, loaded by name from the Hugging Face hub.

There is no preload: transformers is a dependency of the cases, and belongs in the children.
"""

from collections.abc import Sequence
from pathlib import Path

from orchestrator.worker.sources._options import checked_names, choose, unknown

CASES = Path(__file__).parent / "cases"


@checked_names
def list_items(*, models: Sequence[str] | None = None) -> list[str]:
    return choose("models", models, "model", _files())


def case_text(item: str) -> str:
    files = _files()
    if item not in files:
        raise unknown("model", item, files)
    return files[item].read_text(encoding="utf-8")


def _files() -> dict[str, Path]:
    return {path.stem: path for path in sorted(CASES.glob("*.py"))}
