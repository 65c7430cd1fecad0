"""Every way to read something, each a case of one project, and each then shown a change."""

import os
import shutil
import socket
import sys
import time

import pytest
import torch
from safetensors.torch import save_file

from orchestrator.gate.cache import trees

PRELUDE = """
import ctypes, glob, importlib, importlib.util, io, mmap, os, runpy, shutil, socket, sqlite3
import subprocess, sys, tempfile, threading, numpy, pathlib, safetensors.torch
libc, D = ctypes.CDLL(None), {folder!r}
F, NEW = D + "/file", D + "/new"
def attempt(work):
    try:
        work()
    except (OSError, ImportError):
        pass
{code}
"""


def text(name="file", before="1", after="2"):
    def write(folder, changed):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(after if changed else before)
        (folder / name).chmod(0o755)

    return write


def appears(name="new"):
    def write(folder, changed):
        (folder / "sub").mkdir(exist_ok=True)
        if changed:
            (folder / name).touch()

    return write


def vanishes(folder, changed):
    (folder / "file").unlink() if changed else (folder / "file").touch()


def loses_its_mode(folder, changed):
    (folder / "file").touch()
    (folder / "file").chmod(0o644 if changed else 0o755)


def keeps_its_times(folder, changed):
    text()(folder, changed)
    os.utime(folder / "file", (1e9, 1e9))


def link_moves(folder, changed):
    for name in "ab":
        (folder / name).mkdir(exist_ok=True)
        (folder / name / "file").write_text("same")
    (folder / "link").unlink(missing_ok=True)
    (folder / "link").symlink_to("b" if changed else "a")


def behind_a_link(folder, changed):
    text("real/file")(folder, changed)
    if not changed:
        (folder / "real/deep").mkdir()
        (folder / "link").symlink_to("real/deep")


def interpreter_changes(folder, changed):
    if changed:
        with (folder / "sh").open("ab") as program:
            program.write(b"\0")
    else:
        shutil.copy("/bin/sh", folder / "sh")
        text(before=f"#!{folder}/sh\n")(folder, changed)


def saved_by(save, name="file"):
    def write(folder, changed):
        layer = torch.nn.Linear(1, 1)
        torch.nn.init.constant_(layer.weight, 2 if changed else 1)
        save(layer, str(folder / name))

    return write


def script(layer, path):
    torch.jit.trace(layer, torch.ones(1)).save(path)


def export(layer, path):
    torch.export.save(torch.export.export(layer, (torch.ones(1),)), path)


def weights(save):
    return saved_by(lambda layer, path: save(layer.state_dict(), path))


WAYS = {
    "open": ("open(F).read()", text()),
    "open_to_append": ("open(F, 'a+').close()", text()),
    "open_to_update": ("open(F, 'r+').read()", text()),
    "bytes_path": ("open(os.fsencode(D) + b'/\\xff').read()", text(os.fsdecode(b"\xff"))),
    "long_path": ("open(D + '/' + 'x' * 250).read()", text("x" * 250)),
    "same_size_and_time": ("open(F).read()", keeps_its_times),
    "mmap": ("mmap.mmap(os.open(F, os.O_RDONLY), 0, prot=mmap.PROT_READ)", text()),
    "dir_fd": ("os.open('file', os.O_RDONLY, dir_fd=os.open(D, os.O_RDONLY))", text()),
    "chdir": ("os.chdir(D); open('file').read()", text()),
    "through_proc": ("os.chdir(D); open('/proc/self/cwd/file').read()", text()),
    "copy": ("shutil.copy(F, tempfile.mkdtemp(dir=D))", text()),
    "thread": ("t = threading.Thread(target=open, args=[F]); t.start(); t.join()", text()),
    "fork": ("os.wait() if os.fork() else os._exit(open(F).close() or 0)", text()),
    "exists": ("os.path.exists(NEW)", appears()),
    "is_file": ("pathlib.Path(F).is_file()", vanishes),
    "failed_open": ("attempt(lambda: open(NEW))", appears()),
    "size": ("os.path.getsize(F)", text(after="22")),
    "access": ("os.access(F, os.X_OK)", loses_its_mode),
    "mode": ("os.stat(F).st_mode", loses_its_mode),
    "which": ("shutil.which('new', path=D)", appears()),
    "glob": ("glob.glob(D + '/n*')", appears()),
    "rglob": ("list(pathlib.Path(D).rglob('new'))", appears("sub/new")),
    "listdir": ("os.listdir(D)", appears()),
    "bare_listdir": ("os.chdir(D); os.listdir()", appears()),
    "walk": ("list(os.walk(D))", appears("sub/new")),
    "resolve": ("pathlib.Path(D, 'link/file').resolve().read_text()", link_moves),
    "readlink": ("os.readlink(D + '/link')", link_moves),
    "up_from_a_link": ("open(D + '/link/../file').read()", behind_a_link),
    "named_like_kernels": ("open(D + '/torchinductor_x/file')", text("torchinductor_x/file")),
    "import": ("sys.path.append(D); import way_module", text("way_module.py")),
    "later_module": (
        "sys.path.append(D); attempt(lambda: importlib.import_module('way_later'))",
        appears("way_later.py"),
    ),
    "find_spec": (
        "sys.path.append(D); importlib.util.find_spec('way_spec')",
        appears("way_spec.py"),
    ),
    "later_submodule": (
        "sys.path.append(D); attempt(lambda: importlib.import_module('sub.way'))",
        appears("sub/way.py"),
    ),
    "listed_and_imported": (
        "sys.path.append(D); importlib.util.find_spec('way_none'); os.listdir(D)",
        appears(),
    ),
    "runpy": ("runpy.run_path(F)", text()),
    "torch_load": ("torch.load(F, mmap=True)", weights(torch.save)),
    "jit_load": ("torch.jit.load(F)", saved_by(script)),
    "export_load": ("torch.export.load(F + '.pt2')", saved_by(export, "file.pt2")),
    "from_file": ("torch.from_file(F, size=1, dtype=torch.uint8)", text()),
    "storage": ("torch.UntypedStorage.from_file(F, False, 1)", text()),
    "safetensors": ("safetensors.torch.load_file(F)", weights(save_file)),
    "memmap": ("numpy.memmap(F, mode='r')", text()),
    "sqlite": ("sqlite3.connect(f'file:{F}?mode=ro', uri=True)", text(before="")),
    "fopen": ("libc.fopen(F.encode(), b'r')", text()),
    "opendir": ("libc.opendir(D.encode())", appears()),
    "dlopen": ("attempt(lambda: ctypes.CDLL(NEW))", appears()),
    "tool": ("subprocess.run([F], check=True)", text(before="#!/bin/sh", after="#!/bin/sh\n:")),
    "interpreter": ("subprocess.run([F], check=True)", interpreter_changes),
    "tools_input": ("subprocess.run(['cat', 'file'], cwd=D, env={}, check=True)", text()),
    "system": ("os.system(f'test -e {NEW}')", appears()),
    "pipeline": ("os.popen(f'ls {D} | wc -l').read()", appears()),
    "spawn": ("os.waitpid(os.posix_spawnp('cat', ['cat', F], {}), 0)", text()),
    "python": ("subprocess.run([sys.executable, '-S', F], check=True)", text()),
    "header": (
        "subprocess.run(['g++', '-E', '-xc++', '-include', F, os.devnull], check=True)",
        text(),
    ),
    "socket_file": ("attempt(lambda: socket.socket(socket.AF_UNIX).connect(NEW))", appears()),
}


def run(project, *flags):
    # A file written in the instant before a run counts as written during it.
    time.sleep(0.05)
    return project.run("-j1", *flags)


def ran(outcome):
    assert set(outcome.column("outcome").values()) == {"passed"}
    return {test[2:-4] for test, cached in outcome.column("cached").items() if not cached}


def case(project, name, code="", folder=""):
    project.case(name, more=PRELUDE.format(folder=str(folder), code=code))


@pytest.fixture(scope="module")
def reruns(shared_warm):
    """All that is read lies outside the project, where only the watch can notice a change."""
    outside = shared_warm.root.with_name(f"{shared_warm.root.name}-outside")
    for name, (code, write) in WAYS.items():
        (outside / name).mkdir(parents=True)
        write(outside / name, False)
        case(shared_warm, name, code, outside / name)
    case(shared_warm, "bystander", "import multiprocessing; multiprocessing.Semaphore()")
    shared_warm.pipeline()
    assert ran(run(shared_warm)) == {*WAYS, "bystander"}
    unchanged = ran(run(shared_warm))
    for name, (_, write) in WAYS.items():
        write(outside / name, True)
    return unchanged, ran(run(shared_warm))


@pytest.mark.parametrize("way", WAYS)
def test_a_result_holds_until_what_it_read_changes(reruns, way):
    assert [way in names for names in reruns] == [False, True]


def test_a_result_outlives_changes_to_what_others_read(reruns):
    assert ["bystander" in names for names in reruns] == [False, False]


def test_an_edit_to_one_case_runs_only_those_that_touch_it(warm):
    touching = {
        "imports": "import edited",
        "opens": "open('cases/edited.py').read()",
        "greps": "os.system('grep -c relu cases/edited.py')",
    }
    others = {"lists": "os.listdir('cases')", "wants": "attempt(lambda: __import__('added'))"}
    for name, code in {**touching, **others, "edited": "", "alone": ""}.items():
        case(warm, name, f"sys.path.append('cases'); {code}")
    warm.pipeline()
    run(warm)
    case(warm, "edited", "MORE = 1")
    assert ran(run(warm)) == {"edited", *touching}
    case(warm, "added")
    assert ran(run(warm)) == {"added", *others}


def test_the_whole_project_counts_but_for_its_pipeline_prose_and_results(warm, tmp_path):
    case(warm, "a")
    warm.write("known.toml", "")
    pipeline = warm.pipeline()
    pipeline.write_text('include = ["known.toml"]\n' + pipeline.read_text())
    (tmp_path / "data").mkdir()
    (warm.root / "data").symlink_to(tmp_path / "data")
    (tmp_path / "data/loop").symlink_to(warm.root)
    os.mkfifo(warm.root / "pipe")
    run(warm)
    warm.write("known.toml", '[[known_failures]]\ntest = "s/other@toy"')
    warm.write("README.md", "words")
    shutil.copy(warm.root / "artifacts/results.json", warm.root / "baseline.json")
    assert not ran(run(warm, "--artifacts", "elsewhere"))
    (tmp_path / "data/unread").touch()
    assert ran(run(warm))
    (tmp_path / "data/unread").chmod(0o700)
    assert ran(run(warm))


def test_a_fresh_clone_with_the_same_content_is_cached(warm, tmp_path):
    case(warm, "a", "open('weights').read(); os.listdir('cases')")
    warm.write("weights", "1" * 2**19)
    warm.pipeline()
    run(warm)
    shutil.copytree(warm.root.rename(tmp_path / "old"), warm.root, copy_function=shutil.copy)
    assert not ran(run(warm))


def test_what_cannot_be_part_of_a_key_is_said_and_never_cached(warm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("rewritten", "consumed"):
        (tmp_path / name).write_text("1")
    os.mkfifo(tmp_path / "pipe")
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket(socket.AF_UNIX) as local:
        local.bind("socket")
        local.listen()
        unwatchable = {
            "tcp": (f"socket.create_connection({server.getsockname()})", "used the network"),
            "udp": ("socket.socket(type=socket.SOCK_DGRAM)", "used the network"),
            "unix": ("socket.socket(socket.AF_UNIX).connect('socket')", "connected to the socket"),
            "pipe": ("os.open('pipe', os.O_RDONLY | os.O_NONBLOCK)", "a device or a pipe"),
            "rewrites": ("open('rewritten').read(); open('rewritten', 'w')", "rewritten changed"),
            "consumes": ("open('consumed').read(); os.remove('consumed')", "consumed changed"),
            "makes": ("os.path.exists('made') or open('made', 'w')", "made changed"),
        }
        for name, (code, _) in unwatchable.items():
            case(warm, name, f"os.chdir(D); {code}", tmp_path)
        warm.pipeline()
        notes = run(warm).column("notes")
    for name, (_, reason) in unwatchable.items():
        assert any(x.startswith("not cached") and reason in x for x in notes[f"s/{name}@toy"]), name
    assert not list(warm.root.glob(".regress/cache/*.entry"))


def test_running_out_of_memory_is_never_cached(warm):
    errors = {
        "python": "raise MemoryError",
        "torch": "torch.empty(2**60, dtype=torch.uint8)",
        "device": "raise torch.OutOfMemoryError('tried 2 GiB')",
        "native": "raise RuntimeError('std::bad_alloc')",
        "bug": "raise RuntimeError('no kernel')",
    }
    functions = (f"def {name}_(*_):\n    {code}\n" for name, code in errors.items())
    warm.write("greedy.py", "import torch\n" + "".join(functions))
    case(warm, "a")
    backends = "".join(f'[backends.{name}]\ncompiler = "greedy:{name}_"\n' for name in errors)
    warm.pipeline('[diagnostics]\nwhen = "never"', backends)
    assert set(run(warm, "--no-reduce").column("kind").values()) == {"compile"}
    again = run(warm, "--no-reduce").column("cached")
    assert [test for test, cached in again.items() if cached] == ["s/a@bug"]


def test_a_tree_past_the_limit_turns_the_cache_off_until_its_data_is_tagged(warm, monkeypatch):
    monkeypatch.setattr(trees, "MOST_FILES", 3)
    case(warm, "a", "open('data/0').read()")
    for index in range(4):
        warm.write(f"data/{index}", "")
    warm.pipeline()
    run(warm)
    again = run(warm)
    assert ran(again) and "the result cache is off" in again.output
    warm.write("data/CACHEDIR.TAG", "")
    assert [bool(ran(run(warm))) for _ in range(2)] == [True, False]
    warm.write("data/0", "changed")
    assert ran(run(warm))


def test_depends_reaches_into_tagged_and_linked_folders(warm, tmp_path):
    case(warm, "a")
    for name in ("tagged/CACHEDIR.TAG", "tagged/file", "linked/file"):
        warm.write(f"../{name}", "")
    (tmp_path / "tagged/link").symlink_to(tmp_path / "linked")
    warm.pipeline('depends = ["../tagged"]')
    run(warm)
    for name in ("tagged/file", "linked/file"):
        warm.write(f"../{name}", "changed")
        assert [bool(ran(run(warm))) for _ in range(2)] == [True, False]


@pytest.mark.exhaustive
def test_preloaded_code_follows_its_import_root_and_no_watch_means_no_cache(project, tmp_path):
    project.write("../library/early.py", "open(__file__.replace('.py', '.txt')).read()")
    project.write("../library/early.txt", "1")
    project.case("a")
    environments = f"""
        version = 1
        [environments.watched]
        interpreter = "{sys.executable}"
        variables = {{ PYTHONPATH = "{tmp_path}/library" }}
        preload = ["early"]
        [environments.blind]
        interpreter = "{sys.executable}"
        variables = {{ REGRESS_WATCH = "0" }}
    """
    table = '[backends.{0}]\ncompiler = "toy:correct"\nenvironment = "{0}"\n'
    backends = table.format("watched") + table.format("blind")
    project.pipeline(backends=backends, environments=environments)
    assert "cannot be watched here" in run(project)["s/a@blind"]["notes"][-1]
    assert len(list(project.root.glob(".regress/cache/*.entry"))) == 1
    assert run(project, "--backend", "watched")["s/a@watched"]["cached"]
    project.write("../library/early.txt", "2")
    assert not run(project, "--backend", "watched")["s/a@watched"]["cached"]
