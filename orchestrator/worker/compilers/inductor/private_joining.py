"""Build the C++ kernels of a probe in one file, with the text and the flags that each has alone.

Two thirds of a small kernel's build go to the templates of Inductor's header. No gate's verdict
and no verification rests on such a build, and what it cannot take or make is left to Inductor.
"""

from __future__ import annotations

import os
import re
import shlex
import subprocess
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch._inductor import codecache

from orchestrator.worker.compilers.inductor import private_hooks

ASYNC_COMPILE = "torch._inductor.async_compile:AsyncCompile"
INCLUDE = re.compile(r"^#include .*$", re.MULTILINE)
# Any other could reach into the kernels that follow.
PLAIN_DIRECTIVE = re.compile(r"#\s*pragma (omp|GCC (ivdep|unroll))|#include <torch/csrc/inductor/")
BINDINGS = "// Python bindings to call"
DEFINE_ARGUMENTS = 3  # the compiler, the types of a kernel's arguments, and its text
KERNELS_FOR_A_CORE = 6  # fewer are not worth a second pass over the header


@dataclass
class Unbuilt:
    """Stands in a generated module for a kernel, until that module waits for its builds."""

    source: str
    library: str
    command: list[str]
    build_alone: Callable[[], Any]

    def __call__(self, *arguments: Any) -> Any:
        """In a release whose modules wait in another way."""
        return self.build_alone()(*arguments)

    @property
    def name(self) -> str:
        return f"kernel_{Path(self.source).name.partition('.')[0]}"

    @property
    def flags(self) -> list[str]:
        return [x for x in self.command if x not in (self.source, self.library)]

    def is_plain(self) -> bool:
        kernel, bindings, _ = Path(self.source).read_text("utf-8").partition(BINDINGS)
        directives = re.findall(r"^\s*(#.*)", kernel, re.MULTILINE)
        return bool(bindings) and all(map(PLAIN_DIRECTIVE.match, directives))


class Joiner:
    def __init__(self) -> None:
        self.store: Path | None = None  # with a link to its library for each kernel
        self.cores, self.is_installed = 1, False
        self.met: dict[str, Unbuilt] = {}

    def use(self, store: str, cores: int) -> None:
        self.store, self.cores = Path(store) if store else None, cores
        if store and not self.is_installed:
            self.is_installed = True
            private_hooks.install(f"{ASYNC_COMPILE}.cpp_pybinding", self.define, lambda: self.store)
            private_hooks.install(f"{ASYNC_COMPILE}.wait", self.wait, lambda: self.store)

    def define(self, run: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        if keywords or len(arguments) != DEFINE_ARGUMENTS:
            return run(*arguments, **keywords)
        # Inductor offers the job of a kernel only once in a process.
        if (text := repr(arguments[1:])) in self.met:
            return self.met[text]
        jobs: list[Any] = []
        try:
            cache = codecache.CppPythonBindingsCodeCache
            load = cache.load_pybinding_async(*arguments[1:], submit_fn=jobs.append)
            ((builder,),) = (job.args[1] for job in jobs)
            command = shlex.split(builder.get_command_line())
            self.met[text] = Unbuilt(command[1], builder.get_target_file_path(), command, load)
        except (AttributeError, IndexError, TypeError, ValueError):
            return run(*arguments)  # as a rule, since it is built already
        return self.met[text]

    def wait(
        self, run: Callable[..., Any], compiler: Any, scope: Any, *more: Any, **keywords: Any
    ) -> None:
        kernels = {name: x for name, x in scope.items() if isinstance(x, Unbuilt)}
        new = [x for x in kernels.values() if not self._is_built(x) and x.is_plain()]
        new = [x for x in new if x.flags == new[0].flags]
        errors = self._build(new) if len(new) > 1 else ""
        # The error must be the one that Inductor raises, and the sooner the better.
        for name in sorted(kernels, key=lambda name: kernels[name].source not in errors):
            scope[name] = self._loaded(kernels[name]) or kernels[name].build_alone()
        run(compiler, scope, *more, **keywords)

    def _build(self, kernels: list[Unbuilt]) -> str:
        """Returns the lines of the compiler's errors."""
        count = min(self.cores, max(1, len(kernels) // KERNELS_FOR_A_CORE))
        groups, errors = [kernels[start::count] for start in range(count)], []
        for group, (library, process) in [(x, self._start(x)) for x in groups]:
            errors += re.findall(r"^.*\berror: ", process.communicate()[0], re.MULTILINE)
            for kernel in group if process.returncode == 0 else ():
                with suppress(FileExistsError):
                    self._link(kernel).symlink_to(library)
        return "\n".join(errors)

    def _start(self, kernels: list[Unbuilt]) -> tuple[Path, subprocess.Popen[str]]:
        first = kernels[0]
        source = self._link(first).with_suffix(f".{os.getpid()}.cpp")
        source.parent.mkdir(exist_ok=True)
        source.write_text(_joined(kernels), "utf-8")
        paths = {first.source: str(source), first.library: str(source.with_suffix(".so"))}
        command = [*(paths.get(x, x) for x in first.command), "-w"]
        output: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return source.with_suffix(".so"), subprocess.Popen(command, errors="replace", **output)

    def _loaded(self, kernel: Unbuilt) -> Any:
        bindings = codecache.CppPythonBindingsCodeCache
        loader: Any = type("Joined", (bindings,), {"entry_function": kernel.name})
        with suppress(AttributeError, ImportError, TypeError):
            return loader._load_library_inner(str(self._link(kernel)), "joined").kernel
        return None

    def _is_built(self, kernel: Unbuilt) -> bool:
        return self._link(kernel).exists() or os.path.exists(kernel.library)

    def _link(self, kernel: Unbuilt) -> Path:
        assert self.store
        return self.store / f"{kernel.name}.so"


def _joined(kernels: list[Unbuilt]) -> str:
    texts = [Path(kernel.source).read_text("utf-8") for kernel in kernels]
    lines = ["#define PY_SSIZE_T_CLEAN", *dict.fromkeys(INCLUDE.findall("\n".join(texts)))]
    for kernel, text in zip(kernels, texts, strict=True):
        lines += [f"#define kernel {kernel.name}", f"#define PyInit_kernel PyInit_{kernel.name}"]
        lines += [f"namespace of_{kernel.name} {{", f'#line 1 "{kernel.source}"']
        lines += [INCLUDE.sub("", text), "}", "#undef kernel", "#undef PyInit_kernel"]
    return "\n".join([*lines, ""])


JOINER = Joiner()
