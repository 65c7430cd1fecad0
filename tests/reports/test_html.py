import shutil
from dataclasses import replace

import pytest
from samples import (
    HOSTILE,
    blamed,
    cpp_log,
    hostile_run,
    large_run,
    moved,
    quantized,
    result,
    run_of,
    ten_causes,
    wrong,
)

from orchestrator.model.blame import Part
from orchestrator.model.excerpt import excerpt
from orchestrator.model.reproducers import Node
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
    assert (errors, set(requests)) == ([], {path.as_uri()})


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


def test_ten_causes_fit_on_the_first_screen(visit):
    page = visit(ten_causes())
    page.set_viewport_size({"width": 1280, "height": 800})
    assert page.inner_text("h1") == "10 bugs fail 20 tests"
    last = page.locator("#blocking .card").nth(9)
    assert last.evaluate("card => card.getBoundingClientRect().bottom") <= 800
    for fact in ("culprit pass_9", "models/net9_0@inductor", "models/net9_1@inductor"):
        assert fact in last.inner_text()


def test_a_card_has_the_culprit_and_both_workarounds(visit):
    test = blamed("m/a@x")
    page = visit(run_of(test, blamed("m/b@x", bug="2")))
    assert "post_grad.py:812" in page.inner_text("#blocking dl")
    assert page.locator("#blocking a[download]").count() == 2
    assert page.inner_text("#blocking ins").strip() == "+out = softmax(conv, -1)"
    for kind, text in (("toml", 'disable = ["fuse_softmax"]'), ("python", test.blame.python)):
        page.click(f".{kind} .copy")
        page.locator(f".{kind}").get_by_text("Copied").wait_for()
        assert page.evaluate("navigator.clipboard.readText()") == text


def test_a_card_says_whose_part_it_is_and_that_its_zip_lacks_data():
    test = blamed("m/a@x", private_bundle=".regress/private/3f9a1c.zip")
    test.blame = replace(test.blame, parts=(Part("fuse_softmax", owner="a rule of onnxscript"),))
    card = html.render(run_of(test)).partition("<dl>")[2].partition("</dl>")[0]
    assert "a rule of onnxscript" in card and "lacks your data" in card


def test_filters_and_tests_survive_back_and_a_reload(visit):
    page = visit(ten_causes())

    def state():
        shown = page.inner_text("dialog h3") if page.is_visible("dialog") else None
        return page.input_value("[name=outcome]"), page.locator(ROWS).count(), shown

    page.click("header .count >> text=failed")
    page.locator("[name=text]").press_sequentially("net3")
    page.click(f"{ROWS} button")
    page.reload()
    assert state() == ("failed", 2, "models/net3_0@inductor")
    page.keyboard.press("Escape")
    page.wait_for_url(lambda url: "test=" not in url)
    steps = [("failed", 2, "models/net3_0@inductor"), ("failed", 2, None), ("failed", 20, None)]
    for expected in [*steps, ("", 21, None)]:
        navigate(page, "history.back()")
        assert state() == expected


def test_a_card_has_a_link_and_a_pasted_one_opens_it(visit):
    page = visit(ten_causes())
    page.click("#bug-c2 summary")
    page.reload()
    assert page.url.endswith("#bug-c2") and page.is_visible("#bug-c2 dl")
    navigate(page, "location.hash = '#bug-b9x1'")
    assert page.is_visible("#bug-c9 dl")
    assert page.evaluate("document.getElementById('bug-c9').getBoundingClientRect().top") < 100
    navigate(page, "location.hash = '#tests?backend=gone'")
    assert page.inner_text("#matching") == "0 of 21 tests"


def navigate(page, step):
    page.evaluate(f"new Promise(done => {{ onhashchange = () => setTimeout(done); {step} }})")


def test_a_log_keeps_its_errors_and_a_script_that_needs_its_zip_says_so(visit):
    results = run_of(wrong("m/a@x", kind="compile", log=excerpt(cpp_log(), 2000)))
    results.bugs["3f9a1c"].reproducer = 'x = torch.load("data.pt")'
    page = visit(results)
    assert "it needs data.pt" in page.inner_text(".script")
    assert page.locator(".script .copy").count() == 0
    page.click("#blocking .test")
    for log in page.locator(".log").all():
        for fact in ("'tmp41' was not", "'tmp57' was not", "log.txt in the zip", "Copy"):
            assert fact in log.inner_text()
        assert log.locator("pre").evaluate("x => x.scrollWidth <= x.clientWidth")
    assert page.locator(".log").count() == 2


def test_figures_are_plotted(visit):
    page = visit(run_of(moved("m/a@x"), quantized("m/b@x")))
    over, undecided, *others = page.locator("#moved tbody tr").all()
    assert "351x" in over.inner_text() and "could not decide" in undecided.inner_text()
    assert "heat loss" in others[0].inner_text() and len(others) == 2
    interval, budget = (undecided.locator(x).bounding_box() for x in (".interval", ".budget"))
    assert interval["x"] < budget["x"] < interval["x"] + interval["width"]
    assert over.locator("circle").bounding_box()["x"] > over.locator(".budget").bounding_box()["x"]
    page.click("summary:has-text('m/b@x')")
    assert "layer1.0.conv1" in page.inner_text(".kept")
    widths = [bar.bounding_box()["width"] for bar in page.locator(".kept rect").all()]
    assert widths[0] / widths[1] == pytest.approx(4.5 / 55, abs=0.01)
    page.click("#moved .test")
    assert "2.36 ms (2.2 ms to 2.5 ms)" in page.inner_text("dialog")


def test_on_a_phone_in_the_dark(visit):
    passing = [result(f"models/a_long_name_of_a_case@backend{n}") for n in range(4)]
    results = run_of(*passing, blamed("models/a_long_name_of_a_case@last"))
    results.bugs["3f9a1c"].graph = [
        *(Node(name, name, "input") for name in ("right", "left")),
        Node("sub", "sub", "operator", inputs=("left", "right")),
    ]
    page = visit(results)
    page.set_viewport_size({"width": 390, "height": 800})
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    cell = page.locator("#grid .blocking").bounding_box()
    assert cell["x"] + cell["width"] <= 390
    assert (
        page.evaluate("getComputedStyle(document.querySelector('.ground')).fill")
        == "rgb(26, 31, 39)"
    )
    left, right = (page.locator(f"svg >> text={x}").bounding_box()["x"] for x in ("left", "right"))
    assert left < right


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
