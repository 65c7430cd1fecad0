import shutil

import pytest
from samples import HOSTILE, hostile_run, large_run, result, run_of, wrong

from orchestrator.reports import html
from orchestrator.reports.support import support_table
from orchestrator.results import Results

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
ROWS = "#grid tbody tr"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("no chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a report, which may neither raise an error nor ask for another file."""
    context = browser.new_context(offline=True, permissions=["clipboard-read", "clipboard-write"])
    page, path = context.new_page(), tmp_path / "report.html"
    errors, requests = [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda request: requests.append(request.url))

    def visit(results):
        path.write_text(html.render(results), encoding="utf-8")
        page.goto(path.as_uri())
        return page

    yield visit
    context.close()
    assert (errors, requests) == ([], [path.as_uri()])


def test_a_run_that_has_only_started_is_red(visit):
    header = visit(Results(complete=False, results=[])).inner_text("header")
    assert "The gate is red" in header and "the run was cut short" in header


def test_it_opens_on_the_bug_with_all_that_a_reviewer_needs(visit, tmp_path):
    results = run_of(
        wrong("m/a@edge"),
        wrong("m/b@edge"),
        wrong("m/c@edge", "known", "1"),
        wrong("m/d@edge+relu", "passed", "2"),
    )
    page = visit(results)
    card = page.locator("#blocking .card")
    for fact in ("ranker.py:31", "61 → 2", "12 of 16", "3 dB", "m/a@edge", "m/b@edge"):
        assert fact in card.inner_text()
    assert "softmax" in card.locator("svg").text_content()
    zip_link = card.locator("a[download]").evaluate("link => link.href")
    assert zip_link == (tmp_path / "diagnostics/3f9a1c.zip").as_uri()
    card.get_by_text("Copy").click()
    card.get_by_text("Copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()") == results.bugs["3f9a1c"].reproducer
    assert page.locator("#known .card:not([open]), #planted .card:not([open])").count() == 2


def test_the_grid_filters_and_leads_back_to_the_bug(visit):
    page = visit(run_of(result("m/a@edge"), result("m/a@tvm"), wrong("n/b@tvm", "known")))
    page.click("#known summary")
    assert page.locator("#known .card[open]").count() == 0
    assert page.locator("#grid thead th").all_inner_texts() == ["Case", "edge", "tvm"]
    assert page.locator(f"{ROWS} th").all_inner_texts() == ["n/b", "m/a"]
    page.select_option("[name=backend]", "edge")
    assert page.locator(f"{ROWS} th").all_inner_texts() == ["m/a"]
    page.click("#clear")
    page.fill("[name=text]", "DIFFER")
    page.click(f"{ROWS} button")
    assert "n/b@tvm" in page.inner_text("dialog")
    page.click("dialog >> text='3f9a1c'")
    assert page.locator("#known .card[open]").count() == 1


def test_ten_thousand_tests_are_drawn_a_page_at_a_time(visit):
    page = visit(large_run(10_000))
    assert page.locator(ROWS).count() == 200
    page.click("#more")
    assert page.locator(ROWS).count() == 400
    page.click("header >> text=failed")
    assert page.inner_text("#matching") == "100 of 10,000 tests"
    page.fill("#operator-search", "op624")
    page.click("#support tbody tr:visible a")
    assert page.inner_text("#matching") == "16 of 10,000 tests for op624"


def test_hostile_text_stays_text(visit):
    page = visit(hostile_run())
    page.click("#blocking .test")
    for part in ("header", "#blocking", "#grid", "#support", "#environments", "dialog"):
        assert HOSTILE[:50] in page.text_content(part)
    assert page.locator("img").count() == 0
    assert page.locator("script").count() == 2
    places = page.locator("a").evaluate_all("links => links.map(x => x.protocol + x.host)")
    assert set(places) == {"file:"}


def test_support_is_told_by_operator_and_backend():
    def sample(operator, outcome, kind=None):
        return result("operators/x@tvm", outcome, operator=operator, kind=kind)

    table = support_table(
        [
            *(sample(name, "passed") for name in ("abs", "add", "cat")),
            *(sample(name, "skipped", "unsupported") for name in ("add", "sort")),
            sample("cat", "known", "compute"),
            sample("never", "not_run"),
            result("models/a@tvm"),
        ]
    )
    levels = {operator: row["tvm"].level for operator, row in table.rows.items()}
    assert levels == {"abs": "works", "add": "partly", "cat": "fails", "sort": "unsupported"}
