"""The flag `pytest --regress`. pytest loads this in every run, so it imports nothing of regress.

It lies outside `orchestrator`, since a project under test may have a package of that name.
"""

from __future__ import annotations

from typing import Any

NAME = "regress-judge"


def pytest_addoption(parser: Any) -> None:
    parser.getgroup("regress").addoption(
        "--regress",
        action="store_true",
        help="hold all that a test compiles to eager PyTorch, and fail the test if they differ",
    )


def pytest_load_initial_conftests(early_config: Any) -> None:
    """A conftest.py may compile as it is imported."""
    if getattr(early_config.known_args_namespace, "regress", False):
        _start(early_config)


def pytest_configure(config: Any) -> None:
    config.addinivalue_line("markers", "no_regress: --regress does not judge this test")
    if config.getoption("regress"):
        _start(config)


def _start(config: Any) -> None:
    if not config.pluginmanager.has_plugin(NAME):
        from orchestrator.testing.pytest_judge import PytestJudge

        config.pluginmanager.register(judge := PytestJudge(), NAME)
        config.add_cleanup(judge.capture.close)
