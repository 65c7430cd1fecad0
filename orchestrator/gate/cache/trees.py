"""The folders that are part of every key: the project, and the other places to import from."""

from __future__ import annotations

import fnmatch
import os
import re
from contextlib import suppress

from orchestrator.environments.facts import Environment
from orchestrator.files.digests import Digests, Files, TooLarge, without_tools
from orchestrator.spec.pipeline import Pipeline

MOST_FILES, MOST_BYTES = 200_000, 64 * 2**30
PROSE_AND_RESULTS = ("*.md", "*.log", "results.json", "*baseline*.json", "*durations*.json")
IS_PROSE_OR_RESULTS = re.compile("|".join(map(fnmatch.translate, PROSE_AND_RESULTS))).match


class Trees:
    """What is left out here still counts for each test that was seen to touch it."""

    def __init__(self, pipeline: Pipeline, cache_folder: str, digests: Digests) -> None:
        self.root, self.digests = os.path.realpath(pipeline.root), digests
        cases = {case.location for suite in pipeline.cases.values() for case in suite.values()}
        names = [pipeline.path.name, *pipeline.file.include, cache_folder, *cases]
        self.left_out = {os.path.normpath(os.path.join(self.root, name)) for name in names}
        for output in ("/proc/self/fd/1", "/proc/self/fd/2"):
            with suppress(OSError):
                self.left_out.add(os.readlink(output))

    def roots(self, environment: Environment) -> list[str]:
        roots = sorted({self.root, *environment.import_roots})
        return [x for x in roots if not any(x.startswith(other + os.sep) for other in roots)]

    def digest(self, root: str) -> str:
        """Raises TooLarge, with the reason."""
        try:
            return self.digests.of_tree(root, self._keep, (MOST_FILES, MOST_BYTES))
        except TooLarge:
            raise TooLarge(
                f"{root} holds more than {MOST_FILES:,} files or {MOST_BYTES // 2**30} GiB. "
                "Put an empty file CACHEDIR.TAG into its folders of bulk data"
            ) from None

    def _keep(self, folder: str, entries: Files) -> Files:
        return [
            entry
            for entry in without_tools(folder, entries)
            if entry.path not in self.left_out and not IS_PROSE_OR_RESULTS(entry.name)
        ]
