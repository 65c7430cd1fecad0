"""junit.xml. It has a failure or an error exactly when the exit status is not 0."""

from __future__ import annotations

from collections import defaultdict
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from junit_xml import TestCase, TestSuite

from orchestrator.model.excerpt import excerpt
from orchestrator.reports import figures, health
from orchestrator.reports.groups import cause_of, said
from orchestrator.reports.remedy import remedy_of
from orchestrator.reports.text import one_line, origin_line, plain, reduction_line
from orchestrator.results import Result, Results

# GitLab refuses a file over 30 MB, so the tests that have something to tell share this much.
DETAIL_CHARACTERS = 4_000_000
LONGEST_DETAIL = 8000


def render(results: Results) -> str:
    by_suite: dict[str, list[Result]] = defaultdict(list)
    for result in results.results:
        by_suite[result.suite or "tests"].append(result)
    telling = sum(result.kind is not None for result in results.results)
    room = min(LONGEST_DETAIL, DETAIL_CHARACTERS // max(1, telling))
    root = Element("testsuites", name="regress")
    if objections := results.objections():
        root.append(_objections(objections))
    root.extend(_suite(name, members, room) for name, members in by_suite.items())
    for count in ("tests", "failures", "errors"):
        root.set(count, str(sum(int(suite.attrib[count]) for suite in root)))
    root.set("time", f"{sum(float(suite.attrib['time']) for suite in root):.3f}")
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _objections(objections: list[str]) -> Element:
    case = TestCase("the run as a whole", "regress")
    text = "\n".join(objections)
    case.add_error_info(one_line(text) or "the run is at fault", plain(text), "run")
    return _element(TestSuite("regress", [case]))


def _suite(name: str, results: list[Result], room: int) -> Element:
    element = _element(TestSuite(plain(name), [_case(result, room) for result in results]))
    for case, result in zip(element, results, strict=True):
        if (skipped := case.find("skipped")) is not None:
            skipped.set("type", result.outcome)
        if result.outcome == "flaky" and not result.blocking:
            SubElement(case, "flakyFailure", type=_type(result), message=one_line(said(result)))
    return element


def _element(suite: TestSuite) -> Element:
    """junit-xml's output, less what the schema of Jenkins' xUnit plugin refuses."""
    element: Element = suite.build_xml_doc()
    del element.attrib["disabled"]
    for timed in (element, *element):
        timed.set("time", f"{float(timed.get('time', 0)):.3f}")
    return element


def _case(result: Result, room: int) -> TestCase:
    # The whole id is the name, because GitLab drops tests whose names are equal.
    case = TestCase(plain(result.id), plain(result.suite or "tests"), result.seconds)
    # junit-xml writes a failure that has no message as a pass.
    message = one_line(said(result)) or result.outcome
    has_details = result.kind or result.reason or health.findings(result)
    details = _details(result, room) if has_details else None
    if result.blocking and result.outcome in ("error", "not_run"):
        case.add_error_info(message, details, _type(result))
    elif result.blocking:
        case.add_failure_info(message, details, _type(result))
    elif result.outcome in ("known", "skipped"):
        case.add_skipped_info(f"{result.outcome}: {message}", details)
    elif result.outcome in ("failed", "error", "not_run"):
        case.add_skipped_info(f"{result.outcome}, but does not block: {message}", details)
    else:
        case.stdout = details
    if result.bundle:
        attachment = f"[[ATTACHMENT|artifacts/{one_line(result.bundle)}]]"
        case.stdout = "\n".join(filter(None, (case.stdout, attachment)))
    return case


def _type(result: Result) -> str:
    if result.outcome in ("fixed", "not_run") or not result.kind:
        return result.outcome
    return one_line(result.error_kind or result.kind)


def _details(result: Result, room: int) -> str:
    lines = [f"{result.kind} at {result.stage}"] if result.kind and result.stage else []
    lines.append(said(result))
    if result.reduction:
        ids = f"cause {cause_of(result)}, bug {result.bug}"
        lines += [f"{ids}: {reduction_line(result.reduction)}", origin_line(result.reduction)]
    if remedy := remedy_of(result):
        lines += remedy.lines()
    lines += [*figures.lines(result), *health.lines(result, set()), *result.notes]
    text = plain("\n".join(lines))
    if result.log and result.outcome not in ("passed", "known", "skipped"):
        log = excerpt(plain(result.log), max(room // 2, room - len(text) - 2))
        text = f"{text[: max(0, room - len(log) - 2)]}\n\n{log}"
    # Only regress names attachments: a compiler's output must not make a CI publish a file.
    return text.replace("[[ATTACHMENT|", "[[ATTACHMENT |")[:room]
