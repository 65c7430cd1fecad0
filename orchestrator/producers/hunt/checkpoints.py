"""Write down all that a hunt has so far, so that a killed hunt loses nothing."""

from __future__ import annotations

import json
import time
from dataclasses import dataclass

from orchestrator.artifacts.publisher import Publisher
from orchestrator.producers.hunt import summary
from orchestrator.producers.hunt.corpus import CorpusFile
from orchestrator.producers.hunt.engine import Engine
from orchestrator.results import Results

LOG = "hunt.json"
INTERVAL_SECONDS = 10.0


@dataclass
class Checkpoints:
    """While the hunt runs, the caller holds the state's lock."""

    engine: Engine
    corpus_file: CorpusFile
    publisher: Publisher
    begun: Results  # what was known before the first program: the plan and the environment
    seed: int
    stream: str
    blocking: bool
    last_saved: float = 0.0

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self.last_saved > INTERVAL_SECONDS

    def save(self) -> None:
        """The reports say that the hunt was cut short, until its end replaces them."""
        results = self.begun.model_copy(deep=True)
        self.conclude(results)
        self.publisher.artifacts.write_reports(results)
        self.last_saved = time.monotonic()

    def conclude(self, results: Results) -> None:
        """Saves the corpus and the log, and adds the findings and passes to `results`."""
        state = self.engine.state
        results.bugs, results.seconds = dict(self.publisher.bugs), state.clock.elapsed
        summary.conclude(self.engine, results, self.stream, self.blocking)
        results.notes += self.corpus_file.save(state.to_remember())
        with self.publisher.artifacts.writing(LOG) as path:
            path.write_text(json.dumps(summary.log(self.engine, self.seed)), encoding="utf-8")
