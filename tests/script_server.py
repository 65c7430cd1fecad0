"""Runs the repro.py of each folder named on stdin, in a fork of one warm interpreter."""

import gc
import os
import runpy
import sys
import traceback
from importlib import import_module
from importlib.util import find_spec

import torch

HEAVY = (
    "executorch.backends.xnnpack.partition.xnnpack_partitioner",
    "tvm.relax.frontend.torch",
    "torch._inductor.compile_fx",
)


def warm_up():
    torch.set_num_threads(1)
    for name in HEAVY:
        if find_spec(name.partition(".")[0]):  # `nox -s releases` may install torch alone
            import_module(name)
    model, inputs = torch.nn.Linear(2, 2), (torch.ones(1, 2),)
    with torch.no_grad(), torch._inductor.config.patch(fx_graph_cache=False):
        torch.export.export(model, inputs).run_decompositions({})
        torch.compile(torch.nn.Sequential(model, torch.nn.Tanh()))(*inputs)
    torch._dynamo.reset()
    gc.freeze()


def run_script(folder):
    os.chdir(folder)
    log = os.open("log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(log, 1)
    os.dup2(log, 2)
    sys.path[0] = folder
    try:
        runpy.run_path(os.path.join(folder, "repro.py"), run_name="__main__")
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    warm_up()
    for line in sys.stdin:
        if (pid := os.fork()) == 0:
            run_script(line.strip())
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
