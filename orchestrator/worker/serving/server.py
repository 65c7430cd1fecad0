"""The warm server. It pays for imports once, then forks a lane for each socket that it is sent.

A lane answers one request at a time, each by a child of its own. Neither ever runs users' code.
When the host's end of a socket closes, for whatever reason, all below it is killed.
"""

from __future__ import annotations

import gc
import importlib
import os
import select
import socket
import threading
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NoReturn

from orchestrator.model.device_names import is_cpu
from orchestrator.model.requests import WarmUp
from orchestrator.worker import compilers, devices, formats
from orchestrator.worker.processes import tree
from orchestrator.worker.serving import jobs
from orchestrator.worker.watching import reads

OWN_MODULES = ("orchestrator.worker.reduce.job", "orchestrator.worker.formats.pytorch")
# What a first compile would import. To run one, a server would have to look at the GPU.
TRACING = ["torch._dynamo", "torch.export._trace", "torch.export._unlift"]


def serve(descriptor: int) -> NoReturn:
    control = socket.socket(fileno=descriptor)
    control.set_inheritable(False)
    tree.adopt_orphans()
    with Connection(os.dup(descriptor)) as connection:
        _warm_up_while_host_lives(connection.recv(), control)
        connection.send("ready")
    lanes: set[int] = set()
    while True:
        if select.select([control], [], [], 0.2)[0]:
            _, descriptors, _, _ = socket.recv_fds(control, 1, 1)
            if not descriptors:
                _leave()
            if (pid := os.fork()) == 0:
                control.close()
                _serve_lane(descriptors[0])
            os.close(descriptors[0])
            lanes.add(pid)
        lanes = {pid for pid in lanes if os.waitpid(pid, os.WNOHANG)[0] == 0}
        tree.kill_children(spare=lanes)


def _warm_up_while_host_lives(request: WarmUp, control: socket.socket) -> None:
    done, signal_done = os.pipe()

    def watch() -> None:
        if done not in select.select([control.fileno(), done], [], [])[0]:
            _leave()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    _warm_up(request)
    # The watcher must be gone before the first fork.
    os.close(signal_done)
    watcher.join()
    os.close(done)


def _warm_up(request: WarmUp) -> None:
    devices.count_gpus_without_driver()
    gc.disable()
    if request.compiler is None:
        _import_what_exists(request.preload)
    else:
        _warm_up_compiler(request.compiler, request)
    # Frozen objects are never visited by the collector, so children do not copy their pages.
    gc.freeze()
    gc.enable()


def _warm_up_compiler(compiler: str, request: WarmUp) -> None:
    import torch

    # A child hangs if its parent ever ran an operator on several threads.
    torch.set_num_threads(1)
    if is_cpu(request.device):
        devices.hide_gpus()
        with devices.driver_blindfolded():
            _import_all(request)
            compilers.warm_up(compiler)
            formats.warm_up(compiler)
            _load_sources(request)
    else:
        _import_all(request)
        _import_what_exists((*TRACING, *compilers.compiler_class(compiler).late_imports))
    if devices.cuda_is_initialised():
        raise RuntimeError("an import initialised CUDA, which forked tests could then not use")
    reads.note_loaded_code()


def _import_all(request: WarmUp) -> None:
    for name in (*OWN_MODULES, *request.preload):
        importlib.import_module(name)


def _import_what_exists(names: tuple[str, ...]) -> None:
    for name in names:
        # These only save time, so one that another release of torch lacks is no loss.
        with suppress(ImportError):
            importlib.import_module(name)


def _load_sources(request: WarmUp) -> None:
    for name in request.sources:
        source = importlib.import_module(f"orchestrator.worker.sources.{name}")
        getattr(source, "preload", lambda: None)()


def _serve_lane(descriptor: int) -> NoReturn:
    try:
        os.setsid()
        tree.adopt_orphans()
        host = Connection(descriptor)
        while True:
            answer = jobs.answer(host.recv(), host)
            tree.kill_children()
            host.send(answer)
    except (EOFError, ConnectionError):
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        _leave()


def _leave() -> NoReturn:
    tree.kill_children()
    os._exit(0)
