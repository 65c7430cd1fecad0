"""Nothing that a case read reaches artifacts/ or the result cache, which CI uploads and shares."""

import io
import json
import struct
import sys
import zipfile

import numpy
import pytest
import torch
from safetensors.torch import save_file
from support import run_reproducer

TOKEN, CUSTOMER, NUMBER = "tok-4f9a1c77e2", "Ada Lovelace", 7312.625
SIGNS = [TOKEN.encode(), CUSTOMER.encode(), b"7312.6", struct.pack("f", NUMBER)]
INJECTION = '[injections.i]\nsuite = "s"\nfault = "accuracy"\nop = "relu"'
READING = """
import csv, json
from pathlib import Path
DATA = Path(__file__).parents[1] / "data"
SETTINGS = json.loads((DATA / "settings.json").read_text())

def balances():
    with open(DATA / "customers.csv") as file:
        return torch.tensor([[float(x) for x in row[1:]] for row in csv.reader(file)])
"""
# No plain pattern has a value above 1000, and no single digit has a fraction.
LARGE, ONLY_REAL = "((x > 1000) & (x % 1000 != 0)).any()", "((x - 7000) * 8 == 2501).any()"


def contents(data):
    yield data
    if zipfile.is_zipfile(io.BytesIO(data)):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            for name in archive.namelist():
                yield from contents(archive.read(name))


def leaks(*folders):
    """A saved tensor is a zip of raw storages, so its whole storage is searched too."""
    files = [file for folder in folders for file in folder.rglob("*") if file.is_file()]
    parts = ((file.name, part) for file in files for part in contents(file.read_bytes()))
    return {(name, sign) for name, part in parts for sign in SIGNS if sign in part}


def published(project):
    return leaks(project.root / "artifacts", project.root / ".regress" / "cache")


def write_data(project):
    project.write("data/settings.json", json.dumps({"token": TOKEN, "scale": NUMBER}))
    project.write("data/customers.csv", f"{CUSTOMER},1.5,{NUMBER}\nBob,{NUMBER},-3.25\n")


def toy(**options):
    listed = ", ".join(f"{key} = {json.dumps(value)}" for key, value in options.items())
    return f'[backends.toy]\ncompiler = "toy:buggy"\noptions = {{ {listed} }}'


def reading_case(project, name="a", forward="torch.relu(x).sin()", **more):
    write_data(project)
    init = more.pop("init", 'self.token = SETTINGS["token"]')
    project.case(name, forward, more.pop("inputs", "[balances()]"), init, READING)


def test_a_green_run_with_a_planted_bug(warm):
    reading_case(warm)
    warm.pipeline(INJECTION)
    run = warm.run(verify=True)
    assert run.status == 0 and not published(warm)
    assert not any(run.column("private_bundle").values()) and any(run.column("bundle").values())


@pytest.mark.parametrize("flags", [[], ["--no-cache"]])
def test_a_reduced_bug_gets_only_its_script_and_its_compiler(warm, flags):
    reading_case(warm)
    warm.pipeline(backends=toy())
    run = warm.run(*flags)
    names = run.bundle("s/a@toy").namelist()
    assert [name for name in names if name.startswith("local/")] == ["local/toy.py"]
    assert not [name for name in names if "original" in name] and not published(warm)


def test_drawn_values_stand_in_for_data_and_the_id_stays(warm, tmp_path):
    reading_case(warm)
    warm.case("same", "torch.relu(x).sin()", "[torch.tensor([[1.5, 7312.5], [7312.5, -3.25]])]")
    warm.pipeline(backends=toy(when=LARGE))
    run = warm.run("--jobs", "1", "--no-cache")
    assert run["s/a@toy"]["bug"] == run["s/same@toy"]["bug"]
    (warm.root / "cases/same.py").unlink()
    run = warm.run(verify=True)
    assert run["s/a@toy"]["reduction"]["verified"] and run["s/a@toy"]["private_bundle"] is None
    assert b"7300" not in run.bundle("s/a@toy").read("repro.py") and not published(warm)


def test_an_unreduced_zip_lacks_the_data_and_says_where_it_is(warm, tmp_path):
    reading_case(warm)
    warm.pipeline(backends=toy())
    run = warm.run("--no-reduce")
    result, bundle = run["s/a@toy"], run.bundle("s/a@toy")
    assert not published(warm)
    kept_back = ["local/data/customers.csv", "local/data/settings.json"]
    assert json.loads(bundle.read("bundle.json"))["kept_back"] == kept_back
    for text in (bundle.read("README.md").decode(), result["notes"][-1]):
        assert all(x in text for x in (*kept_back, result["private_bundle"], "include_data = true"))
    whole = zipfile.ZipFile(warm.root / result["private_bundle"])
    assert "not close" in run_reproducer(whole, tmp_path / "unpacked").stderr


def test_include_data_publishes_the_whole_zip(warm):
    reading_case(warm)
    warm.pipeline("[diagnostics]\ninclude_data = true", toy())
    run = warm.run("--no-reduce")
    assert TOKEN.encode() in run.bundle("s/a@toy").read("local/data/settings.json")
    assert run["s/a@toy"]["private_bundle"] is None and not leaks(warm.root / ".regress")


@pytest.mark.parametrize("flags", [["--no-cache"], ["--no-cache", "--no-reduce"]])
def test_weights_that_native_code_reads_from_outside_the_project(warm, tmp_path, flags):
    save_file({"w": torch.full((2, 3), NUMBER)}, path := tmp_path / "w.safetensors")
    init = f'self.w = nn.Parameter(load_file({str(path)!r})["w"])'
    more = "from safetensors.torch import load_file"
    warm.case("a", "x + torch.relu(self.w).sin()", init=init, more=more)
    warm.pipeline(backends=toy(when=LARGE))
    run = warm.run(*flags)
    names = run.bundle("s/a@toy").namelist()
    assert ("diagnostics/stages/export.txt" in names) == ("--no-reduce" not in flags)
    assert b"7300" not in run.bundle("s/a@toy").read("repro.py") and not published(warm)


def test_a_batch_does_not_bring_its_data_set(warm):
    data_set = torch.full((500, 4), NUMBER)
    data_set[100:102, ::2] = 1
    torch.save(data_set, warm.root / "set.pt")
    warm.case("a", "torch.relu(x)", '[torch.load("set.pt")[100:102, ::2]]')
    warm.pipeline(backends=toy(when="not x.is_contiguous()"))
    run = warm.run(verify=True)
    assert run["s/a@toy"]["reduction"]["verified"] and run["s/a@toy"]["private_bundle"] is None
    assert not published(warm)


def test_a_number_that_the_model_read_is_no_argument_of_the_script(warm):
    reading_case(warm, forward='x * SETTINGS["scale"]', inputs="[torch.zeros(2)]")
    warm.pipeline(backends=toy(needs=["mul"]))
    run = warm.run()
    assert run["s/a@toy"]["private_bundle"] is None and not published(warm)


def test_a_bug_that_only_the_real_data_shows_stays_here_and_is_replayed(warm, tmp_path):
    reading_case(warm)
    warm.pipeline(backends=toy(when=ONLY_REAL))
    run = warm.run()
    result, zipped = run["s/a@toy"], run.artifacts / run["s/a@toy"]["bundle"]
    assert result["reduction"]["operators"] == ["aten.relu.default"] and not published(warm)
    assert leaks(warm.root / ".regress" / "private")
    assert warm.regress("replay", zipped).status == 1
    (warm.root / result["private_bundle"]).unlink()
    replayed = warm.regress("replay", zipped)
    assert replayed.status == 2 and "data.pt" in replayed.output


@pytest.mark.exhaustive
def test_of_two_tests_with_one_bug_the_one_without_data_is_published(warm):
    reading_case(warm)
    warm.case("b", "torch.relu(x).sin()", "[torch.tensor([[1.5, 7000 + 2501 / 8]])]")
    warm.pipeline(backends=toy(bug="run", when=ONLY_REAL))
    run = warm.run("--jobs", "1", "--no-cache")
    assert run["s/a@toy"]["bug"] == run["s/b@toy"]["bug"]
    assert "kept_back" not in json.loads(run.bundle("s/a@toy").read("bundle.json"))


@pytest.mark.exhaustive
def test_reduced_source_records_no_string_and_no_value_that_was_read(warm):
    """The bug is in the Python that Dynamo reads, so no graph shows it."""
    compiler = """
        def compile(program):
            if any(x.meta.get("stack_trace", "").count("marked") for x in program.graph.nodes):
                raise RuntimeError("cannot lower this graph")
            return program.module()
    """
    warm.write("picky.py", compiler)
    forward = (
        "def forward(self, x):\n    marked = x * len(self.token) + self.rows\n    return marked"
    )
    init = 'self.token, self.rows = SETTINGS["token"], balances()'
    reading_case(warm, forward=forward, init=init)
    warm.pipeline(backends='[backends.b]\ncompiler = "picky:compile"')
    result = warm.run()["s/a@b"]
    assert any("Python source was reduced" in note for note in result["notes"])
    assert result["private_bundle"] is None and not published(warm)


@pytest.mark.parametrize("flags", [[], ["--no-cache"]])
def test_a_compiler_brings_its_scripts_and_not_the_cases_modules(warm, tmp_path, flags):
    compiler = """
        import importlib, pathlib, subprocess

        def compile(program):
            subprocess.run(["sh", pathlib.Path(__file__).parent / "tools" / "build.sh"], check=True)
            return importlib.import_module("to" + "y").buggy(program)
    """
    warm.write("shelled.py", compiler)
    warm.write("tools/build.sh", '. "$(dirname "$0")/common.sh"')
    warm.write("tools/common.sh", "true")
    warm.write("layers.py", "WIDTH = 3")
    warm.case("a", inputs="[torch.randn(layers.WIDTH)]", more="import layers")
    warm.pipeline(backends='[backends.b]\ncompiler = "shelled:compile"')
    names = warm.run(*flags).bundle("s/a@b").namelist()
    local = {name.removeprefix("local/") for name in names if name.startswith("local/")}
    assert local == {"shelled.py", "toy.py", "tools/build.sh", "tools/common.sh"}


PROGRAM = """
import json, torch

SETTINGS = json.load(open("data/settings.json"))
TOKEN, SCALE = SETTINGS["token"], SETTINGS["scale"]

def wrong(graph, inputs):
    return lambda *xs: [y + 1 for y in graph(*xs)]

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.token, self.names = SETTINGS["token"], open("data/customers.csv").readlines()
        self.conv = torch.nn.Conv1d(1, 1, 1)
        self.register_buffer("small", torch.tensor([SETTINGS["scale"], 1.5]))

    def forward(self, x):
        return torch.tanh(self.conv(x) * self.small * len(TOKEN) / SCALE)

data_set = torch.full((1000, 1, 2), SCALE)
torch.compile(Net(), backend=wrong)(data_set[:2])
"""


@pytest.mark.exhaustive
@pytest.mark.parametrize("flags", [[], ["--no-reduce"]])
def test_a_captured_program(project, tmp_path, flags):
    write_data(project)
    project.write("serve.py", PROGRAM)
    run = project.regress("capture", *flags, "--", sys.executable, "serve.py")
    assert run["capture/serve.py::Net:train@torch"]["private_bundle"] is None
    assert not published(project)
    if flags:
        bundle = run.bundle("capture/serve.py::Net:train@torch")
        assert "not close" in run_reproducer(bundle, tmp_path / "unpacked").stderr


def test_a_source_file_with_a_secret_is_kept_back_and_a_size_is_no_secret(project):
    project.write("keyed.py", f"from toy import buggy\nKEY = {TOKEN!r}")
    project.case("a", inputs="[torch.randn(1024)]")
    project.pipeline(backends='[backends.b]\ncompiler = "keyed:buggy"')
    run = project.run("--no-reduce", env={"DEPLOY_TOKEN": TOKEN, "MAX_NEW_TOKENS": "1024"})
    bundle = run.bundle("s/a@b")
    assert json.loads(bundle.read("bundle.json"))["kept_back"] == ["local/keyed.py"]
    assert b"randn(1024)" in bundle.read("repro.py") and "1024 of 1024" in run["s/a@b"]["message"]
    assert not published(project)


@pytest.mark.parametrize("flags", [[], ["--no-reduce"]])
def test_an_exported_program(warm, flags):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.ReLU(), torch.nn.Tanh())
    torch.nn.init.constant_(model[0].weight, NUMBER)
    torch.export.save(torch.export.export(model, (torch.rand(1, 2) + 1,)), warm.root / "a.pt2")
    warm.pipeline(backends=toy(bug="run", when=LARGE), suites='[suites.s]\ncases = ["a.pt2"]')
    result = warm.run(*flags)["s/a@toy"]
    assert bool(result["private_bundle"]) == bool(flags) and not published(warm)


@pytest.mark.exhaustive
def test_values_are_drawn_although_the_budget_ended(warm):
    slow = """
        import time, toy

        def compile(program):
            # The search runs out of time on a tensor that is smaller, and still has real values.
            (x, *_), _ = program.example_inputs
            time.sleep(600 if x.numel() < 4 and x.max() > 1000 else 0)
            return toy.buggy(program, "run", when="x.max() > 1000")
    """
    warm.write("slow.py", slow)
    reading_case(warm)
    warm.pipeline("[reduction]\nseconds = 10", '[backends.b]\ncompiler = "slow:compile"')
    result = warm.run()["s/a@b"]
    assert any("budget" in note for note in result["notes"]) and result["reduction"]["operators"]
    assert result["private_bundle"] is None and not published(warm)


@pytest.mark.exhaustive
def test_two_views_of_the_data_still_share_their_storage_when_drawn(warm):
    compiler = """
        def compile(program):
            module = program.module()
            shared = lambda xs: len({x.untyped_storage().data_ptr() for x in xs}) < len(xs)
            return lambda *xs: module(*xs) + 1 if shared(xs) else module(*xs)
    """
    warm.write("aliasing.py", compiler)
    forward = "def forward(self, x, y):\n    return (x * y).sin()"
    reading_case(warm, forward=forward, inputs="list(balances())")
    warm.pipeline(backends='[backends.b]\ncompiler = "aliasing:compile"')
    result = warm.run()["s/a@b"]
    assert result["private_bundle"] is None and not published(warm)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("flags", [[], ["--no-reduce"]])
def test_the_arrays_of_a_relax_case(warm, flags):
    module = """
        @R.function
        def main(x: R.Tensor((2,), "float32")):
            y = R.nn.relu(x)
            return R.sin(y)
    """
    warm.write("night/1/code.txt", module)
    numpy.savez(warm.root / "night/1/inputs.npz", x=numpy.full(2, NUMBER, "float32"))
    injection = INJECTION.replace("accuracy", "runtime_error")
    warm.pipeline(injection, '[backends.b]\ncompiler = "tvm"', '[suites.s]\ncases = ["night/1"]')
    run = warm.run(*flags)
    assert any(run.column("private_bundle").values()) == bool(flags)
    assert any(run.column("bundle").values()) and not published(warm)


@pytest.mark.exhaustive
def test_inputs_that_come_from_an_environment_variable(project):
    inputs = '[torch.tensor([float(os.getenv("BALANCE"))])]'
    project.case("a", "torch.relu(x).sin()", inputs, more="import os")
    project.pipeline(backends=toy(when=LARGE))
    run = project.run(env={"BALANCE": str(NUMBER)})
    assert run["s/a@toy"]["reduction"]["verified"] and run["s/a@toy"]["private_bundle"] is None
    assert b"7300" not in run.bundle("s/a@toy").read("repro.py") and not published(project)
