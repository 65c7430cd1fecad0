import re
from typing import get_args
from xml.etree import ElementTree

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from samples import HOSTILE, hostile_run, large_run, result, run_of, wrong

from orchestrator.model.reports import Kind
from orchestrator.reports import junit
from orchestrator.results import OUTCOMES, Result, Results, Shard

# What the schema of Jenkins' xUnit plugin allows, of all that junit-xml can write.
ATTRIBUTES = {
    "testsuites": {"name", "time", "tests", "failures", "errors"},
    "testsuite": {"name", "time", "tests", "failures", "errors", "skipped"},
    "testcase": {"name", "time", "classname"},
    "system-out": set(),
    **{tag: {"type", "message"} for tag in ("failure", "error", "skipped", "flakyFailure")},
}


def parsed(results):
    return ElementTree.fromstring(junit.render(results).encode())


@pytest.mark.parametrize(
    ("outcome", "blocking", "form"),
    [
        ("passed", False, []),
        ("failed", True, ["failure"]),
        ("fixed", True, ["failure"]),
        ("flaky", True, ["failure"]),
        ("error", True, ["error"]),
        ("not_run", True, ["error"]),
        ("known", False, ["skipped"]),
        ("skipped", False, ["skipped"]),
        ("fixed", False, []),
        ("flaky", False, ["flakyFailure"]),
        ("failed", False, ["skipped"]),
        ("error", False, ["skipped"]),
    ],
)
def test_each_outcome_has_its_form_even_without_a_message(outcome, blocking, form):
    root = parsed(run_of(result("a/b@c", outcome, blocking=blocking), shard=Shard()))
    assert [child.tag for child in root.find(".//testcase")] == form


def test_a_failure_names_its_kind_source_and_zip():
    case = parsed(run_of(wrong("models/ranker@xnnpack"))).find(".//testcase")
    assert case.get("name") == "models/ranker@xnnpack"
    assert case.find("failure").get("type") == "compute"
    assert "suites/models/ranker.py:31" in case.find("failure").text
    assert case.find("system-out").text == "[[ATTACHMENT|artifacts/diagnostics/3f9a1c.zip]]"


@pytest.mark.parametrize(
    ("results", "objection"),
    [
        (Results(complete=False, results=[]), "the run was cut short"),
        (run_of(result("a/b@c", "skipped")), "no test was executed"),
        (run_of(result("a/b@c"), problems=["shard 2/2 is missing"]), "shard 2/2 is missing"),
    ],
)
def test_an_objection_is_an_error(results, objection):
    assert [error.get("message") for error in parsed(results).iter("error")] == [objection]


def test_hostile_text_stays_text():
    root = parsed(hostile_run())
    text = root.find(".//failure").text
    assert HOSTILE[:60] in text
    assert "\x1b" not in text and "[[ATTACHMENT|" not in text
    assert {element.tag for element in root.iter()} <= ATTRIBUTES.keys()


def test_many_long_logs_stay_within_the_limit_of_gitlab():
    tests = [wrong(f"a/{n}@c", log="x" * 8000) for n in range(5000)]
    assert len(junit.render(run_of(*tests, *large_run(5000).results))) < 15_000_000


texts = st.text(st.characters(exclude_categories=()), max_size=12) | st.just(HOSTILE)
any_result = st.builds(
    Result,
    outcome=st.sampled_from(list(OUTCOMES)),
    kind=st.none() | st.sampled_from(get_args(Kind)),
    seconds=st.floats(0, 1e6),
    notes=st.lists(texts, max_size=1),
    **dict.fromkeys(("id", "suite"), texts),
    **dict.fromkeys(
        ("message", "reason", "log", "stage", "bundle", "error_kind"), st.none() | texts
    ),
)


@seed(6)
@settings(max_examples=150, deadline=None, database=None)
@given(st.lists(any_result, max_size=5), st.booleans(), st.lists(texts, max_size=1))
def test_any_results_give_xml_that_agrees_with_the_exit_status(tests, complete, problems):
    results = Results(complete=complete, results=tests, problems=problems)
    root = parsed(results)
    objected = bool(results.objections())
    red = len(root.findall(".//failure")) + len(root.findall(".//error"))
    assert red == sum(test.blocking for test in tests) + objected
    assert red == int(root.get("failures")) + int(root.get("errors"))
    assert bool(red) == bool(results.exit_status())
    assert int(root.get("tests")) == len(root.findall(".//testcase")) == len(tests) + objected
    for element in root.iter():
        assert element.attrib.keys() <= ATTRIBUTES[element.tag]
        assert element.tag[:4] != "test" or re.fullmatch(r"\d+\.\d{3}", element.get("time"))
