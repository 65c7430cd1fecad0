"""What it takes to play a CI service's jobs on this machine."""

import shlex
import subprocess

from support import REGRESS, clean_environment

RUN_REGRESS = f'exec {shlex.join(REGRESS)} "$@"'


def with_tools(folder, **more):
    """An environment in which `regress` is this one, and `pip` has nothing to do."""
    folder.mkdir(parents=True)
    for name, text in {"regress": RUN_REGRESS, "pip": ":", **more}.items():
        (folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (folder / name).chmod(0o755)
    variables = clean_environment()
    return variables | {"PATH": f"{folder}:{variables['PATH']}"}


def shell(lines, folder, variables):
    """Whether they succeeded, and all that they printed."""
    command = ["bash", "-e", "-c", "\n".join(lines)]
    ended = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    print(ended.stdout + ended.stderr)
    return ended.returncode == 0, ended.stdout + ended.stderr


def with_a_bug(project):
    project.case("fine", "x.sin()")
    project.case("wrong", "torch.relu(x.cos() - 0.5)")
    project.pipeline(backends='[backends.toy]\ncompiler = "toy:buggy"')
