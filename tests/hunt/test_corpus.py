"""The corpus loses nothing: not to another hunt, a damaged file, or work that was cut off."""

import json
import shutil
from pathlib import Path
from random import Random
from types import SimpleNamespace

import pytest

from orchestrator.gate.verdicts.outcomes import Referee
from orchestrator.generate.cases import case_text
from orchestrator.generate.families import draw
from orchestrator.machines.servers import Cancelled
from orchestrator.model.evidence import Attempt
from orchestrator.model.reports import Failure, Report, Signature
from orchestrator.producers.hunt.clock import Clock
from orchestrator.producers.hunt.corpus import Bug, Corpus, CorpusFile, Suspect
from orchestrator.producers.hunt.engine import Engine
from orchestrator.producers.hunt.findings import Findings
from orchestrator.producers.hunt.state import State
from orchestrator.producers.hunt.target import Target
from orchestrator.spec.pipeline import load

SYMPTOM = "compile at lower: KeyError"


def suspect(seed):
    return Suspect((draw("writes", Random(seed)),), SYMPTOM)


def bug(cause):
    return Bug(cause, suspect(0), [])


def causes(corpus):
    return sorted(bug.cause for bug in corpus.bugs)


def test_two_hunts_on_one_corpus_keep_what_each_found(tmp_path):
    path = tmp_path / "b.json"
    CorpusFile(path).save(Corpus(bugs=[bug("gone")]))
    one, other = CorpusFile(path), CorpusFile(path)
    assert causes(one.load()) == causes(other.load()) == ["gone"]
    one.save(Corpus(bugs=[bug("a")], suspects=[suspect(1), suspect(2)]))
    other.save(Corpus(bugs=[bug("b")], suspects=[suspect(3)]))
    one.save(Corpus(bugs=[bug("a")], suspects=[suspect(2)]))
    stored = CorpusFile(path).load()
    assert causes(stored) == ["a", "b"] and set(stored.suspects) == {suspect(2), suspect(3)}


def test_a_corpus_that_cannot_be_read_is_not_overwritten(tmp_path):
    (tmp_path / "b.json").write_text('{"bugs": [{"cau')
    file = CorpusFile(tmp_path / "b.json")
    (note,) = file.save(file.load())
    (kept,) = tmp_path.glob("b.json.unreadable-*")
    assert kept.read_text() == '{"bugs": [{"cau' and kept.name in note


def test_a_corpus_of_the_last_release_keeps_its_bugs_and_they_run(tmp_path):
    path = Path(shutil.copy(Path(__file__).parent / "fixtures/corpus_of_250128b.json", tmp_path))
    before, file = json.loads(path.read_text())["bugs"], CorpusFile(path)
    assert file.save(file.load().for_setup("another")) == []
    bugs = CorpusFile(path).load().bugs
    assert [x.cause for x in bugs] == [x["cause"] for x in before] and len(bugs) == 6
    for found in bugs:
        case = {}
        exec(case_text(found.example.group), case)
        assert case["Model"]()(*case["get_inputs"]()) is not None


def failed(kind="compile", stage="lower", **more):
    return Report(Failure(Signature(kind, stage, "KeyError"), "KeyError", **more))


@pytest.fixture
def engine_for(project):
    """An engine whose worker gives these reports in turn, and is then cancelled."""

    def engine_for(corpus, *reports):
        waiting = list(reports)

        def attempt(test):
            if not waiting:
                raise Cancelled
            return Attempt(waiting.pop(0))

        pipeline = load(project.pipeline(suites=""), needs_suites=False)
        executor = SimpleNamespace(attempt=attempt)
        state = State(Target(pipeline, "toy"), executor, corpus, Clock(600), "1")
        referee = Referee(pipeline.file, {}, reduce=True)
        return Engine(state, Findings(state, None, SimpleNamespace(referee=referee)))

    return engine_for


def test_a_suspect_is_saved_while_it_is_examined_and_after_a_cancel(engine_for):
    engine, saved = engine_for(Corpus(suspects=[suspect(1)])), []
    engine.state.checkpoint = lambda: saved.append(engine.state.to_remember().suspects)
    with pytest.raises(Cancelled):
        engine.step()
    assert saved == [[suspect(1)]] and engine.state.to_remember().suspects == [suspect(1)]


def test_a_failing_pack_that_was_not_yet_split_is_kept(engine_for):
    engine = engine_for(Corpus(), failed())
    with pytest.raises(Cancelled):
        while engine.step():
            pass
    assert [x.symptom for x in engine.state.to_remember().suspects] == [SYMPTOM]
    assert engine.unexamined == 1


@pytest.mark.parametrize("report", [Report(skipped="no GPU"), failed("infrastructure")])
def test_a_bug_is_not_gone_because_its_replay_could_not_run(engine_for, report):
    engine = engine_for(Corpus(bugs=[bug("a")]), report)
    engine.step()
    assert causes(engine.state.to_remember()) == ["a"] and engine.unexamined


def test_what_was_set_aside_for_a_bug_comes_back_when_that_is_gone(engine_for):
    engine, known = engine_for(Corpus(suspects=[suspect(1)])), bug("a")
    engine.state.repeats.learn(known)
    assert engine.open_suspects() == []
    engine.state.forget(known)
    assert engine.open_suspects() == [suspect(1)]


@pytest.mark.parametrize("in_case", [False, True])
def test_only_a_crash_in_the_case_itself_is_dropped_at_load(engine_for, in_case):
    target = engine_for(Corpus()).state.target
    attempt = Attempt(failed("crash", "load", in_case=in_case))
    assert target.refuses(target.test(suspect(1).group), attempt) == in_case
