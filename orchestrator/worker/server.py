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
from multiprocessing.connection import Connection
from typing import NoReturn

from orchestrator.protocol import WarmUp
from orchestrator.worker import jobs, processes, reads


def serve(descriptor: int) -> NoReturn:
    control = socket.socket(fileno=descriptor)
    control.set_inheritable(False)
    processes.adopt_orphans()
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
        processes.kill_children(spare=lanes)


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
    if request.compiler is None:
        return
    gc.disable()
    import torch

    # A child hangs if its parent ever ran an operator on several threads.
    torch.set_num_threads(1)
    importlib.import_module("orchestrator.worker.reduce.job")
    for name in request.preload:
        importlib.import_module(name)
    importlib.import_module("orchestrator.worker.compilers").warm_up(request.compiler)
    for name in request.sources:
        source = importlib.import_module(f"orchestrator.worker.sources.{name}")
        getattr(source, "preload", lambda: None)()
    reads.note_loaded_code()
    # Frozen objects are never visited by the collector, so children do not copy their pages.
    gc.freeze()
    gc.enable()


def _serve_lane(descriptor: int) -> NoReturn:
    try:
        os.setsid()
        processes.adopt_orphans()
        host = Connection(descriptor)
        while True:
            answer = jobs.answer(host.recv(), host)
            processes.kill_children()
            host.send(answer)
    except (EOFError, ConnectionError):
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        _leave()


def _leave() -> NoReturn:
    processes.kill_children()
    os._exit(0)
