import os
import subprocess
import time
import venv

import pytest

from orchestrator.environments import facts
from orchestrator.spec import tables

READS = """
import pathlib
import neighbour
try:
    from optional import OFFSET
except ImportError:
    OFFSET = 0
SCALE = float(pathlib.Path("scale.txt").read_text())
"""


@pytest.fixture
def warm(warm):
    warm.case("a", "torch.relu(x) * SCALE + neighbour.SHIFT + OFFSET", more=READS)
    warm.write("neighbour.py", "SHIFT = 1")
    warm.write("scale.txt", "2")
    warm.write("native/weights.bin", "1")
    warm.pipeline('depends = ["native/*"]')
    return warm


def run(warm, *flags, **options):
    # A file written in the instant before a run counts as written during it.
    time.sleep(0.05)
    return warm.run(*flags, **options)


def cached(warm, *flags):
    return run(warm, *flags)["s/a@toy"]["cached"]


def test_an_unchanged_test_is_not_run_again(warm):
    assert [cached(warm), cached(warm), cached(warm, "--no-cache")] == [False, True, False]
    warm.case("another")
    os.utime(warm.root / "scale.txt")
    assert cached(warm)


@pytest.mark.parametrize(
    "name",
    [
        "cases/a.py",
        "neighbour.py",
        "toy.py",
        "scale.txt",
        "native/weights.bin",
        "native/new.bin",
        "optional.py",
    ],
)
def test_any_change_to_what_it_read_runs_it_again(warm, name):
    assert not cached(warm)
    with (warm.root / name).open("a") as file:
        file.write("\n")
    assert [cached(warm), cached(warm)] == [False, True]


def test_a_change_of_settings_runs_it_again(warm):
    assert not cached(warm)
    warm.pipeline('depends = ["native/*"]\ntolerance = { atol = 0 }')
    assert not cached(warm)


def test_the_outcome_is_worked_out_afresh_and_the_bundle_comes_back(warm):
    backend = '[backends.toy]\ncompiler = "toy:buggy"'
    warm.pipeline("", backend)
    first = run(warm, verify=True)
    script = first.bundle("s/a@toy").read("repro.py")
    second = run(warm)
    assert second["s/a@toy"] == first["s/a@toy"] | {"cached": True}
    assert second.bundle("s/a@toy").read("repro.py") == script
    warm.pipeline('[[known_failures]]\ntest = "s/a@toy"', backend)
    third = run(warm)
    assert (third.status, third["s/a@toy"]["outcome"], third["s/a@toy"]["cached"]) == (
        0,
        "known",
        True,
    )


def test_injections_and_timeouts_are_never_cached(warm):
    backends = """
        [backends.toy]
        compiler = "toy:correct"
        [backends.slow]
        compiler = "toy:buggy"
        options = { bug = "hang" }
        timeout = 1
    """
    warm.pipeline('[injections.i]\nfault = "accuracy"\nop = "relu"\nbackends = "toy"', backends)
    run(warm, "--no-reduce")
    again = run(warm, "--no-reduce").column("cached")
    assert again == {"s/a@toy": True, "s/a@toy+i": False, "s/a@slow": False}


def test_a_damaged_cache_is_mended_quietly(warm):
    cached(warm)
    files = list((warm.root / ".regress/cache").iterdir())
    assert len(files) >= 2
    for path in files:
        path.write_bytes(path.read_bytes()[:40])
    assert [cached(warm), cached(warm)] == [False, True]


def test_the_cache_is_bounded(warm):
    for index in range(5):
        warm.case(f"b{index}")
    warm.pipeline('[cache]\nsize = "2KiB"')
    run(warm)
    sizes = [path.stat().st_size for path in (warm.root / ".regress/cache").glob("*.entry")]
    assert 0 < sum(sizes) <= 2048
    assert len(sizes) < 6


def test_last_runs_failures_go_first(warm):
    warm.case("z", "torch.tanh(x)")
    warm.pipeline("", '[backends.toy]\ncompiler = "toy:buggy"\noptions = { needs = ["tanh"] }')
    with (warm.root / "pipeline.toml").open("a") as file:
        file.write('[diagnostics]\nwhen = "never"')
    outputs = [run(warm, "--no-cache", "--no-reduce", "-j1").output for _ in range(2)]
    assert [text.index("s/z@") < text.index("s/a@") for text in outputs] == [False, True]


def test_an_environments_fingerprint_follows_its_packages_and_variables(tmp_path, monkeypatch):
    venv.create(tmp_path / "venv", symlinks=True)
    (site,) = tmp_path.glob("venv/lib/*/site-packages")

    def fingerprint():
        python = str(tmp_path / "venv/bin/python")
        return facts.inspect(tmp_path, python, tables.Environment()).fingerprint

    def install(content):
        (site / "package.py").write_text(content)
        (site / "package-1.dist-info").mkdir(exist_ok=True)
        (site / "package-1.dist-info/RECORD").write_text(f"package.py,{content}")
        time.sleep(0.02)
        return fingerprint()

    seen = [fingerprint(), install("one"), install("two")]
    assert install("two") == seen[-1]
    monkeypatch.setenv("GITHUB_RUN_ID", "1")
    assert fingerprint() == seen[-1]
    (site / "package.py").write_text("edited by hand")
    seen.append(fingerprint())
    monkeypatch.setenv("ATEN_CPU_CAPABILITY", "default")
    seen.append(fingerprint())
    assert len(set(seen)) == 5


def test_an_environment_under_a_path_with_a_space_is_reached_by_one_without(tmp_path):
    venv.create(tmp_path / "my venv", symlinks=True)
    python = str(tmp_path / "my venv/bin/python")
    interpreter = facts.inspect(tmp_path, python, tables.Environment()).interpreter
    prefix = subprocess.check_output(
        [interpreter, "-c", "import sys; print(sys.prefix)"], text=True
    )
    assert " " not in prefix
    assert os.path.samefile(prefix.strip(), tmp_path / "my venv")
