"""Known compiler bugs, kept as cases so that an upgrade shows which of them are fixed."""

from collections.abc import Sequence
from pathlib import Path

from orchestrator.worker.sources._options import checked_names, choose, unknown

CASES = Path(__file__).parent / "cases"


@checked_names
def list_items(*, compilers: Sequence[str] | None = None) -> list[str]:
    files = _files()
    available = sorted({path.parent.name for path in files.values()})
    chosen = choose("compilers", compilers, "compiler", available)
    return [item for item, path in files.items() if path.parent.name in chosen]


def case_text(item: str) -> str:
    files = _files()
    if item not in files:
        raise unknown("reported bug", item, files)
    return files[item].read_text(encoding="utf-8")


def _files() -> dict[str, Path]:
    return {f"{path.parent.name}.{path.stem}": path for path in sorted(CASES.glob("*/*.py"))}
