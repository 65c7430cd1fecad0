"""The `regress` command. Each subcommand is a module with `configure` and `main`."""

from __future__ import annotations

import argparse
import gc
import importlib
import os
import sys
from collections.abc import Sequence
from types import ModuleType

from orchestrator import __version__
from orchestrator.model.errors import BROKEN, RED, RegressError

COMMANDS = {
    "run": "run the gate",
    "capture": "run a script or a test suite, and judge what it gives to torch.compile",
    "hunt": "search a backend for new bugs",
    "check": "validate a pipeline",
    "list": "print the test ids",
    "init": "start a new project here",
    "reduce": "reduce one case or script, or a folder of numbered fuzzer cases",
    "replay": "run a bundle's reproducer in the right environment",
    "debug": "run one test in the foreground, under a debugger",
    "matrix": "print the GitHub Actions matrix",
    "ci": "the steps that the CI recipes call: fetch a baseline, keep only the verdicts",
    "merge": "join shards into one report and one exit status",
    "compare": "tell what broke and what was mended between two results files",
    "accept": "write the last run's failures into known_failures",
    "bisect": "find the release of a package at which a test changed",
    "stubs": "validate a backend's operator list and generate its stubs",
    "schema": "print the JSON Schema of pipeline.toml",
}


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    try:
        parsed = _parser(arguments).parse_args(arguments)
        return int(parsed.main(parsed))
    except RegressError as error:
        print(error, file=sys.stderr)
        return error.status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return RED
    except OSError as error:
        print(f"regress: {error}", file=sys.stderr)
        return BROKEN
    except KeyboardInterrupt:
        return RED
    except Exception:
        sys.excepthook(*sys.exc_info())
        return BROKEN


def _parser(arguments: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="regress",
        description="A regression gate for PyTorch models and the compilers that run them.",
        epilog="Exit status: 0 green, 1 red, 2 wrong command line or pipeline, 3 infrastructure.",
    )
    parser.add_argument("--version", action="version", version=f"regress {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        # Only the chosen command is imported, which keeps each one quick to start.
        if arguments[:1] == [name]:
            module = _import_for_good(f"orchestrator.commands.{name}")
            module.configure(command)
            command.set_defaults(main=module.main)
    return parser


def _import_for_good(name: str) -> ModuleType:
    """Hides modules from the collector, whose visits to them take a fifth of `regress check`."""
    if name not in sys.modules:
        gc.disable()
        try:
            importlib.import_module(name)
            gc.freeze()
        finally:
            gc.enable()
    return sys.modules[name]
