import contextlib
import json
import subprocess
import sys

import jsonschema
import pytest
import tomli
import tomlkit
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import ENVIRONMENT, REPOSITORY, clean_environment

from orchestrator import cli
from orchestrator.model.errors import UsageError
from orchestrator.producers.pipeline.plan import Selection, make_plan
from orchestrator.spec.pipeline import LARGEST_FILE, load
from orchestrator.spec.tables import PipelineFile


@pytest.fixture
def project(project):
    project.case("a")
    return project


def mistakes(path):
    with pytest.raises(UsageError) as raised:
        load(path)
    return [line.removeprefix(f"{path}: ") for line in str(raised.value).splitlines()]


def plan(path, **selection):
    return make_plan(load(path), Selection(**selection), lister=None)


def ids(path, **selection):
    return [test.id for test in plan(path, **selection).tests]


def test_every_mistake_is_reported_at_once_with_its_key_and_the_nearest_name(project):
    path = project.pipeline(
        backends="""
        [backends.xnnpack]
        compiler = "executorch"
        tolerance = { atl = 1 }
        [backends.other]
        compiler = "tmv"
        """,
        suites="""
        [suites.s]
        cases = ["cases/*.py", "caes/*.py"]
        backends = ["other", "xnpack"]
        timeout = "long"
        [[known_failures]]
        test = "s/a@other"
        kind = "comput"
        """,
    )
    assert sorted(mistakes(path)) == [
        'backends.other.compiler: no compiler named "tmv". Did you mean "tvm"? '
        'One of your own is "module:function".',
        'backends.xnnpack.tolerance.atl: no key named "atl". Did you mean "atol"?',
        'known_failures[0].kind: no kind named "comput". Did you mean "compute"?',
        'suites.s.backends[1]: no backend named "xnpack". Did you mean "xnnpack"?',
        'suites.s.cases[1]: "caes/*.py" matches no case: no file or folder named "caes". '
        'Did you mean "cases"?',
        "suites.s.timeout: expected a number, got 'long'",
    ]


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ("timeout = true", "suites.s.timeout: expected a number"),
        ("timeout = 0", "suites.s.timeout: must be greater than 0"),
        ('memory = "8 gigs"', 'expected a size such as "8GiB"'),
        ('depends = ["nowhere/*"]', "matches no file"),
        ('backends = ["TOY"]\n[backends.tz]\ncompiler = "tvm"', 'Did you mean "toy"?'),
        ("backends = []", "the list is empty"),
        ('source = "generated"', "needs either `cases` or `source`"),
        ('parameters = { n = [1, "1"] }', "would both be named [1]"),
        ('[injections.i]\nfault = "acuracy"\nop = "relu"', 'Did you mean "accuracy"?'),
        ('[injections.i]\nfault = "hang"\nop = "x"\ncases = ["b"]', 'no case named "b"'),
        ('[injections.i]\nfault = "accuracy"\nop = "relu"\nnative = true', "with Inductor"),
        ('[error_kinds.e]\nbase = "run"\nmatch = "("', "not a regular expression"),
        ('[diagnostics]\nwhen = "sometimes"', "is not a condition"),
        ('[backends."a b"]\ncompiler = "tvm"', "cannot be a name"),
        ('[backends.b]\ncompiler = "tvm"\nfullgraph = true', 'only the compiler "inductor"'),
        ('[backends.b]\ncompiler = "tvm"\nreference = "b"', "no other backend"),
        ('[environments.e]\ninterpreter = "no/python"', "is not a program here"),
        ("[suites.s]", "not valid TOML"),
    ],
)
def test_a_mistake_names_its_cause(project, more, expected):
    assert expected in "\n".join(mistakes(project.pipeline(more)))


def test_a_wrong_pipeline_is_exit_2_without_a_traceback_and_touches_nothing(project):
    project.pipeline("timout = 3")
    run = project.run()
    assert run.status == 2
    assert run.output == (
        'pipeline.toml: suites.s.timout: no key named "timout". Did you mean "timeout"?\n'
    )
    assert not {"artifacts", ".regress"} & {path.name for path in project.root.iterdir()}


def test_a_newer_format_a_huge_file_and_another_encoding_are_refused(project):
    path = project.write("pipeline.toml", "version = 2\nfuture = 1")
    assert mistakes(path) == [
        "version: this regress reads format 1, and the file has format 2. Upgrade regress."
    ]
    path.write_text("#" * (LARGEST_FILE + 1))
    assert mistakes(path) == ["larger than the limit of 4 MiB"]
    path.write_text("version = 1", encoding="utf-16")
    assert "Save it as UTF-8" in mistakes(path)[0]


def test_a_file_as_people_save_it_reads_like_a_clean_one(project):
    project.write("mes modèles [v2]/café.py", "")
    clean = project.pipeline(suites='[suites.s]\ncases = ["mes modèles [[]v2]/*.py"]')
    expected = ids(clean)
    text = clean.read_text().replace('["mes modèles [[]v2]/*.py"]', '"mes modèles [v2]/café.py"')
    clean.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    assert ids(clean) == expected == ["s/café@toy"]


def test_namesakes_take_as_much_of_their_path_as_tells_them_apart(project):
    for name in ("x/model", "y/model", "y/other", "y/__init__"):
        project.write(f"cases/{name}.py", "")
    path = project.pipeline(suites='[suites.s]\ncases = ["cases/**/*.py", "cases/a.py"]')
    assert ids(path) == ["s/a@toy", "s/x/model@toy", "s/y/model@toy", "s/other@toy"]


def test_parameters_and_injections_multiply_cases(project):
    path = project.pipeline("""
        parameters = { size = ["small", "base"], half = [true] }
        [injections.bad]
        fault = "crash"
        op = "relu"
        cases = ["a[small*"]
    """)
    assert ids(path) == ["s/a[small-true]@toy", "s/a[small-true]@toy+bad", "s/a[base-true]@toy"]
    assert ids(path, keywords=["base"]) == ["s/a[base-true]@toy"]


def test_an_override_wins_over_the_suite_and_the_suite_over_the_backend(project):
    project.case("b")
    path = project.pipeline(
        """
        tolerance = { rtol = 2 }
        timeout = 20
        [[overrides]]
        test = "s/b@*"
        tolerance = { atol = 3 }
        timeout = 30
        """,
        backends='[backends.toy]\ncompiler = "toy:correct"\ntolerance = { atol = 1, rtol = 1 }',
    )
    found = [
        (t.tolerance.atol, t.tolerance.rtol, t.timeout) for t in (x.trial for x in plan(path).tests)
    ]
    assert found == [(1, 2, 20), (3, 2, 30)]


def test_an_included_file_is_validated_and_read(project):
    path = project.pipeline(environments='include = "known.toml"\n' + ENVIRONMENT)
    assert "No such file" in mistakes(path)[0]
    project.write("known.toml", '[[known_failures]]\ntest = "s/gone@toy"\nreasn = ""')
    assert 'known.toml: known_failures[0].reasn: no key named "reasn"' in mistakes(path)[0]
    project.write("known.toml", '[[known_failures]]\ntest = "s/gone@toy"')
    assert plan(path).unmatched == ['the known failure "s/gone@toy" matches no test']


def test_the_host_imports_no_compiler(project):
    project.pipeline()
    program = (
        "import sys; from orchestrator import cli; import orchestrator.commands.run; "
        "cli.main(['list']); print({'torch', 'tvm', 'executorch', 'numpy'} & set(sys.modules))"
    )
    options = {"cwd": project.root, "env": clean_environment(), "text": True}
    assert subprocess.check_output([sys.executable, "-c", program], **options) == "s/a@toy\nset()\n"


def test_the_shipped_schema_is_the_generated_one_and_takes_this_pipeline(capsys):
    assert cli.main(["schema"]) == 0
    schema = json.loads((REPOSITORY / "pipeline.schema.json").read_text())
    assert json.loads(capsys.readouterr().out) == schema, (
        "run: regress schema > pipeline.schema.json"
    )
    pipeline = tomli.loads((REPOSITORY / "pipeline.toml").read_text())
    jsonschema.validate(pipeline, schema)
    pipeline["suites"]["models"]["timout"] = 1
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(pipeline, schema)


KEYS = sorted(
    {
        key
        for table in PipelineFile.model_json_schema()["$defs"].values()
        for key in table["properties"]
    }
    | set(PipelineFile.model_fields)
)
WORDS = st.sampled_from(["toy", "s", "tvm", "executorch", "export", "cases/*.py", "a:b", "", "*"])
VALUES = st.recursive(
    st.one_of(WORDS, st.text(max_size=5), st.integers(-2, 5), st.booleans(), st.floats()),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3)
    ),
    max_leaves=6,
)
PLACES = [(), ("environments", "here"), ("backends", "toy"), ("suites", "s"), ("injections", "i")]


@settings(
    derandomize=True, max_examples=400, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(st.lists(st.tuples(st.sampled_from(PLACES), st.sampled_from(KEYS), VALUES), max_size=3))
def test_any_pipeline_is_either_planned_or_refused_with_a_message(project, edits):
    path = project.pipeline('[injections.i]\nfault = "hang"\nop = "relu"')
    data = tomli.loads(path.read_text())
    for place, key, value in sorted(edits, key=lambda edit: -len(edit[0])):
        (data[place[0]][place[1]] if place else data)[key] = value
    path.write_text(tomlkit.dumps(data), encoding="utf-8")
    with contextlib.suppress(UsageError):
        tests = make_plan(load(path), Selection(), lambda *_: ["item"]).tests
        assert len({test.id for test in tests}) == len(tests)
