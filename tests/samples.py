"""Results made by hand, for the tests of what reads them."""

from pathlib import Path

from orchestrator.model.blame import Blame, Part
from orchestrator.model.measures import Change, LayerError, Measure
from orchestrator.model.reports import Statistics
from orchestrator.model.reproducers import Node
from orchestrator.results import Bug, EnvironmentRecord, Reduction, Result, Results, is_red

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


def blamed(test_id, culprit="fuse_softmax", cause="c0ffee", **fields):
    blame = Blame(
        (culprit,),
        (Part(culprit, "torch/_inductor/fx_passes/post_grad.py:812"),),
        diff=" conv = conv2d(x, w)\n-out = softmax(conv, 1)\n+out = softmax(conv, -1)\n",
        python=f"from torch._inductor import config\n\nconfig.{culprit} = False\n",
    )
    return wrong(test_id, **{"cause": cause, "culprit": [culprit], "blame": blame} | fields)


def unmended(test_id, optional=False, **fields):
    part = Part("_softmax", "tvm/relax/frontend/torch/base.py:402", optional=optional)
    blame = Blame(None, (part,), imported="lv = R.nn.softmax(x, axis=-1)", python="no_cure()")
    return wrong(test_id, **{"cause": "decade", "bug": "b2", "blame": blame} | fields)


def cpp_log():
    """The errors stand in the middle, between a long command and many notes."""
    frames = [f'  File "torch/_inductor/codecache.py", line {n}, in load' for n in range(60)]
    errors = [f"k.cpp:{n}:9: error: 'tmp{n}' was not declared in this scope" for n in (41, 57)]
    notes = [f"vec.h:{n}:1: note: candidate {n} is not viable" for n in range(200)]
    lines = [*frames, "g++ k.cpp" + " -I/usr/include" * 300, errors[0], "   41 | tmp41 + 1;"]
    return "\n".join([*lines, *notes[:100], errors[1], *notes[100:], "Set TORCH_LOGS for more"])


def quantized(test_id):
    levels = {"conv1": 38.0, "layer1.0.conv1": 4.5, "layer1.0.conv2": 21.0, "fc": -2.0}
    measures = {"sqnr": 2.1, "agreement": 0.25, "score": 0.125, "float_score": 0.875}
    return result(
        test_id,
        "failed",
        kind="check",
        stage="evaluate",
        message="min_sqnr: 2.1 dB in output 0, and the limit is 20",
        measures={name: Measure(value) for name, value in measures.items()},
        layers=[LayerError(name, x, None if x < 0 else 55.0) for name, x in levels.items()],
        keep_in_float=["layer1.0.conv1"],
    )


def moved(test_id):
    changes = [
        Change("kernels", "baseline", 7, 7, Measure(1)),
        Change("sqnr", "baseline", 31.0, 30.2, Measure(0.8), 2, "within"),
        Change("heat_loss", "nightly", 8, 4, Measure(0.5)),
        Change("latency", "baseline", 2e-3, 2.36e-3, Measure(1.18, 1.09, 1.27), 1.2, "undecided"),
        Change("bytes", "baseline", 12_000, 4_212_000, Measure(351), 1.1, "over"),
    ]
    measures = {"latency": Measure(2.36e-3, 2.2e-3, 2.5e-3, 40), "heat_loss": Measure(4)}
    facts = {"kind": "check", "stage": "budgets", "message": "budgets.bytes is 1.1: it grew 351x"}
    return result(test_id, "failed", changes=changes, measures=measures, **facts)


def ten_causes():
    """Each has two bugs, in two tests."""
    tests = [
        blamed(f"models/net{n}_{k}@inductor", f"pass_{n}", f"c{n}", bug=f"b{n}x{k}")
        for n in range(10)
        for k in range(2)
    ]
    return run_of(*tests, result("models/fine@inductor"), notes=["a remark"])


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
    text, listing = HOSTILE, f"{HOSTILE}\n```\n</details>\n\n{HOSTILE}"
    test = wrong(
        f"{text}/{text}@backend",
        **dict.fromkeys(("message", "reason", "log", "stage", "operator", "file", "backend"), text),
        bug=text,
        bundle="javascript:alert(1)",
        notes=[text],
        files=["//elsewhere/x"],
        statistics=[Statistics(text, 1, 1, float("inf"), 0, 0, 0, None, (), text, text)],
        reduction=Reduction(operators=[text], source=[f"{text}:1"], modules=[text]),
        cause=text,
        culprit=[text],
        blame=Blame((text,), (Part(text, text),), listing, listing, listing),
        measures={text: Measure(float("nan")), "sqnr": Measure(float("inf"))},
        changes=[Change(text, text, 0, 1, Measure(float("inf"), 0, float("nan")), 1, "over")],
        layers=[LayerError(text, float("nan"), float("-inf"))],
        keep_in_float=[text],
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
