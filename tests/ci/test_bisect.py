import json
import sysconfig
import zipfile

import pytest

from orchestrator.commands.bisection.bisect import Observation, Release, find_change
from orchestrator.model.errors import InfrastructureError
from orchestrator.model.reports import Failure, Signature

SEEN = {
    ".": Observation(),
    "?": Observation(unusable="does not install"),
    "w": Observation(Failure(Signature("compute", None, "values"), "wrong")),
    "c": Observation(Failure(Signature("compile", None, "old wording"), "raises")),
    "C": Observation(Failure(Signature("compile", None, "new wording"), "raises")),
}


def search(history):
    asked = []

    def observe(release):
        asked.append(release)
        return SEEN[history[int(release.version)]]

    change = find_change([Release(str(number)) for number in range(len(history))], observe)
    return change and (int(change.before.version), int(change.after.version)), asked


@pytest.mark.parametrize(
    ("history", "between"),
    [
        ("...ww", (2, 3)),
        ("?.??w?", (1, 4)),
        ("cCC..", (2, 3)),
        ("cCww", (1, 2)),
        ("ccC", (1, 2)),
        ("..?.", None),
    ],
)
def test_the_change_is_found(history, between):
    assert search(history)[0] == between


def test_sixty_four_releases_take_eight_builds():
    between, asked = search("." * 41 + "w" * 23)
    assert between == (40, 41)
    assert len(asked) == len(set(asked)) <= 8


def test_one_usable_release_is_no_answer():
    with pytest.raises(InfrastructureError, match="fewer than two"):
        search("?.?")


ENVIRONMENT = f"""
    version = 1
    [environments.here]
    requires = ["TinyC>=4"]
    install_args = ["--no-index", "--find-links", "wheels"]
    variables.PYTHONPATH = {json.dumps(sysconfig.get_path("purelib"))}  # lends it torch
"""
BACKEND = '[backends.b]\ncompiler = "tinyc:compile"'
SLEEPER = """import time
def compile(program):
    module = program.module()
    return lambda *inputs: time.sleep({}) or module(*inputs)
"""


def write_wheel(folder, name, version, code):
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": code,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)
        wheel.writestr(f"{info}/RECORD", "".join(f"{path},,\n" for path in files))


def test_real_environments_are_built_passed_over_and_removed(project):
    wheels = project.root / "wheels"
    write_wheel(wheels, "tinyhelp", "7", "")
    write_wheel(wheels, "tinyc", "1", "import tinyhelp\ncompile = lambda p: p.module()")
    write_wheel(wheels, "tinyc", "2", "import a_module_that_is_gone")
    write_wheel(wheels, "tinyc", "4", "compile = lambda p: lambda x: x")
    project.case("a")
    project.pipeline(environments=ENVIRONMENT, backends=BACKEND)
    run = project.regress(
        "bisect", "s/a@b", "--package=tinyc", "--versions", "1,tinyhelp==7", 2, 3, 4
    )
    assert run.status == 0
    assert "tinyc 2 passed over: it does not import: ModuleNotFoundError" in run.output
    assert "tinyc 3 passed over: installing" in run.output
    assert "s/a@b changed in tinyc 2 or 3 or 4\n  1 passes\n  4 fails: compute" in run.output
    assert list((project.root / ".regress/environments").glob("here*")) == []


@pytest.mark.exhaustive
def test_the_release_that_brought_a_slowdown_is_found(project):
    for version, seconds in enumerate((0.002, 0.002, 0.1), 1):
        write_wheel(project.root / "wheels", "tinyc", version, SLEEPER.format(seconds))
    project.case("a")
    project.pipeline("budgets = { latency = 5 }", environments=ENVIRONMENT, backends=BACKEND)
    run = project.regress("bisect", "s/a@b", "--package=tinyc", "--versions", 1, 2, 3)
    assert run.status == 0
    assert "changed in tinyc 3\n  2 passes\n  3 fails: check: budgets.latency is 5" in run.output


@pytest.mark.parametrize(
    ("test", "versions", "reason"),
    [
        ("s/aa@toy", ["1", "2"], 'Did you mean "s/a@toy"?'),
        ("s/a@toy", ["1", "latest"], 'got "latest"'),
        ("s/a@toy", ["1"], "at least two"),
        ("s/a@toy", ["1", "2"], "git bisect run"),
    ],
)
def test_a_mistake_is_named_before_anything_is_built(project, command, test, versions, reason):
    project.case("a")
    status, said = command(
        "bisect", test, "-f", project.pipeline(), "--package=x", "--versions", *versions
    )
    assert status == 2 and reason in said
    assert not (project.root / ".regress").exists()
