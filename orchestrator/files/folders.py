"""Folders that regress makes inside a project."""

from pathlib import Path


def make_ignored_folder(folder: Path) -> None:
    """A new folder hides itself from git, so that no project needs to know its name."""
    if not folder.exists():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ".gitignore").write_text("*\n")
