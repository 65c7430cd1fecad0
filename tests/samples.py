"""Results made by hand, for the tests of what reads them."""

from pathlib import Path

from orchestrator.results import Bug, EnvironmentRecord, Reduction, Result, Results, is_red
from orchestrator.shared.protocol import Node, Statistics

HOSTILE = (
    "</script><img src=x onerror=\"document.title='taken'\"> ]]> &amp; `` [link](javascript:x) "
    "@someone | %0A \x1b[31m\x00\ud800\r\n::error::forged\n# heading ##[error] [[ATTACHMENT|x]]"
)


def result(test_id, outcome="passed", **fields):
    name, _, rest = test_id.rpartition("@")
    suite, _, case = name.partition("/")
    backend, _, injection = rest.partition("+")
    usual = {"suite": suite, "case": case, "backend": backend, "injection": injection or None}
    usual |= {"blocking": is_red(outcome), "environment": "main", "seconds": 1.25}
    return Result(id=test_id, outcome=outcome, **usual | fields)


def figures(max_error=0.41, differing=12):
    return Statistics(
        "output 0", 16, differing, max_error, 0.1, 0.1, 1.0, 3.0, (0, 1), "0.5", "0.9"
    )


def wrong(test_id, outcome="failed", bug="3f9a1c", verified=True, **fields):
    reduction = Reduction(
        ops_before=61,
        ops_after=2,
        minimal=True,
        verified=verified,
        probes=14,
        seconds=9.3,
        operators=["aten.conv2d.default", "aten.softmax.int"],
        source=["suites/models/ranker.py:31"],
    )
    usual = {
        "kind": "compute",
        "stage": "lower",
        "message": "output 0: 12 of 16 values differ (max error 0.41, SQNR 3 dB)",
        "signature": "compute at lower: values",
        "statistics": [figures()],
        "bug": bug,
        "bundle": f"diagnostics/{bug}.zip",
        "reduction": reduction,
    }
    return result(test_id, outcome, **usual | fields)


def run_of(*tests, **fields):
    graph = [
        Node("x", "x", "input", "float32[1, 2, 2, 2]"),
        Node("w", "weight", "weight", "float32[2, 2, 1, 1]"),
        Node("conv", "conv2d", "operator", "float32[1, 2, 2, 2]", ("x", "w")),
        Node("softmax", "softmax", "operator", "float32[1, 2, 2, 2]", ("conv",)),
    ]
    script = "import torch\n\nassert 1 < 2 and 'a' != \"b\"\n"
    bugs = {
        test.bug: Bug(kind=test.kind, bundle=test.bundle, reproducer=script, graph=graph)
        for test in tests
        if test.bug
    }
    return Results(**{"complete": True, "results": list(tests), "bugs": bugs} | fields)


def hostile_run():
    """HOSTILE wherever text from a case or a compiler can end up."""
    text = HOSTILE
    test = wrong(
        f"{text}/{text}@backend",
        **dict.fromkeys(("message", "reason", "log", "stage", "operator", "file", "backend"), text),
        bug=text,
        bundle="javascript:alert(1)",
        notes=[text],
        files=["//elsewhere/x"],
        statistics=[Statistics(text, 1, 1, float("inf"), 0, 0, 0, None, (), text, text)],
        reduction=Reduction(operators=[text], source=[f"{text}:1"], modules=[text]),
    )
    return run_of(
        test,
        result("models/fine@other"),
        problems=[text],
        notes=[text],
        bugs={text: Bug(kind="compute", reproducer=text, graph=[Node("x", text, "input", text)])},
        environments={text: EnvironmentRecord(error=text, packages={text: text})},
    )


def large_run(count):
    """One test in a hundred is wrong, over twenty bugs, and one in ten is unsupported."""
    tests = []
    for number in range(count):
        operator = f"op{number // 16}"
        test_id = f"operators/{operator}-float32-{number // 4}@backend{number % 4}"
        if number % 101 == 0:
            tests.append(wrong(test_id, bug=f"b{number % 20}", operator=operator, log="x\n" * 999))
        elif number % 10 == 0:
            facts = {"kind": "unsupported", "message": f"{operator} is not supported"}
            tests.append(result(test_id, "skipped", operator=operator, **facts))
        else:
            tests.append(result(test_id, operator=operator))
    return run_of(*tests)


def save(results, folder):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.json").write_text(results.model_dump_json())
    return folder
