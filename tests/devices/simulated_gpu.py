"""As `sitecustomize`, makes torch believe in a GPU, with CUDA's rule about forks.

Tensors stay on the CPU. Each initialisation, and each fork after one, is written to $GPU_DIARY.
"""

import importlib.abc
import importlib.util
import os
import sys

initialised_by = None


def note(event):
    with open(os.environ["GPU_DIARY"], "a") as diary:
        print(event, file=diary)


def simulate(torch):
    def device_count():
        return int(os.environ.get("CUDA_VISIBLE_DEVICES") != "")

    def lazy_init():
        global initialised_by
        if initialised_by is None:
            note("initialised")
            initialised_by = os.getpid()
        if initialised_by != os.getpid():
            raise RuntimeError("Cannot re-initialize CUDA in forked subprocess")

    def get_rng_state(device="cuda"):
        torch.cuda._lazy_init()
        return torch.zeros(16, dtype=torch.uint8)

    cuda = torch.cuda
    cuda.device_count, cuda.is_available = device_count, lambda: device_count() > 0
    cuda._lazy_init, cuda.get_rng_state = lazy_init, get_rng_state
    cuda.set_rng_state = lambda *arguments: None
    os.register_at_fork(before=lambda: initialised_by and note("forked"))


class AfterTorch(importlib.abc.MetaPathFinder):
    def find_spec(self, name, path, target=None):
        if name != "torch":
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        load = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (load(module), simulate(module))
        return spec


sys.meta_path.insert(0, AfterTorch())
