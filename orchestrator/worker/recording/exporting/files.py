"""Hand a file that the program has made to the gate, beside the case of its model."""

from __future__ import annotations

import functools
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from orchestrator.model import recording
from orchestrator.model.recording import Subject, Verdict
from orchestrator.model.reports import Report
from orchestrator.model.trials import Stage
from orchestrator.worker.recording import series, session
from orchestrator.worker.recording.exporting.models import Axes, Example, shapes_text

BUILT = "built"  # in the folder of a case
ARTIFACT = """

is_just_built = True


def get_artifact():
    return next(pathlib.Path(__file__).with_name("{folder}").glob("*{suffix}"))
"""
WEIGHTS = (".bin", ".data", ".onnx_data")

Writer = Callable[[Path], object]  # puts the file, and its weights, into a folder
by_path: dict[str, Snapshot] = {}  # the saved files, which another exporter may read


class Snapshot:
    """A model as it is before its export. One that cannot be copied is red."""

    def __init__(self, example: Callable[[], Example]) -> None:
        self.name, self.obstacle, self.axes = "model", "", list[Axes]()
        self.folder = Path()
        try:
            self.example = example()
            self.name, self.folder = self.example.name, session.current().new_case_folder()
            self.case = self.example.write(self.folder)
        except Exception as error:
            self.obstacle = f"its model cannot be copied: {type(error).__name__}: {error!s:.300}"


class ExportedFile:
    """The gate judges it once the program has ended, so a later save can still take its place."""

    def __init__(self, snapshot: Snapshot, compiler: str, suffix: str, stages: list[Stage]) -> None:
        self.snapshot, self.compiler, self.suffix, self.stages = snapshot, compiler, suffix, stages
        self.folder: Path | None = None
        self.is_made = False
        self.is_saved = False  # by the program, and not only by us

    def made(self, write: Writer) -> None:
        self.subject, self.is_made = _new_subject(self.snapshot.name + self.suffix), True
        with session.current().guarded(lambda: self.subject):
            if self.snapshot.obstacle:
                self._file(doubt=self.snapshot.obstacle)
                return
            self.folder = session.current().new_case_folder()
            shutil.copytree(
                self.snapshot.folder, self.folder, copy_function=_link, dirs_exist_ok=True
            )
            (self.folder / BUILT).mkdir()
            write(self.folder / BUILT)
            case = Path(self.snapshot.case.file)
            more = shapes_text(self.snapshot.axes) + ARTIFACT.format(
                folder=BUILT, suffix=self.suffix
            )
            (file := self.folder / case.name).unlink()
            file.write_text(case.read_text("utf-8") + more, encoding="utf-8")
            settings = {"compiler": self.compiler, "stages": tuple(self.stages), "device": "cpu"}
            self._file(cases=[replace(self.snapshot.case, file=str(file), **settings)])  # type: ignore[arg-type]

    def saved(self, path: str | os.PathLike[str]) -> None:
        """A second save, perhaps with other options, is a result of its own."""
        copy = functools.partial(_copy, Path(path), self.suffix)
        if self.folder and not self.is_saved:
            with session.current().guarded(lambda: self.subject):
                shutil.rmtree(self.folder / BUILT)
                (self.folder / BUILT).mkdir()
                copy(self.folder / BUILT)
        elif not (self.is_made and self.snapshot.obstacle):
            self.made(copy)
        self.is_saved, by_path[os.path.abspath(path)] = True, self.snapshot

    def caveat(self, text: str) -> None:
        self._file(report=Report(caveats=[text]))

    def _file(self, **facts: object) -> None:
        session.current().file(Verdict(self.subject, 1, "file", **facts))  # type: ignore[arg-type]


def _new_subject(name: str) -> Subject:
    test = os.environ.get(recording.TEST_VARIABLE, "").rpartition(" ")[0]
    return session.current().new_subject(series.name_of(name, test), "", "", True)


def _link(source: str, target: str) -> None:
    with suppress(FileExistsError):
        os.link(source, target)


def _copy(path: Path, suffix: str, folder: Path) -> None:
    """The file names its weights, so those keep their names."""
    shutil.copyfile(path, folder / path.with_suffix(suffix).name)
    neighbours = {path.with_name(f"{path.name}.data"), *map(path.with_suffix, WEIGHTS)} - {path}
    for weights in filter(Path.is_file, neighbours):
        shutil.copyfile(weights, folder / weights.name)
