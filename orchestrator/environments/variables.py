"""Which environment variables reach a worker, and how their values stay out of reports."""

from __future__ import annotations

import os
import re
from functools import cache

# These describe the host's Python, shell or CI job. They would leak the host's packages into a
# worker, or change on every run and so defeat the cache.
HOST_ONLY = re.compile(
    r"PYTHON(PATH|HOME|STARTUP|DONTWRITEBYTECODE)|VIRTUAL_ENV.*|__PYVENV.*|_|OLDPWD|PWD|SHLVL"
    r"|COLUMNS|LINES|TERM_SESSION_ID|WINDOWID|TMUX.*|SSH_.*|XDG_SESSION_.*|INVOCATION_ID"
    r"|JOURNAL_STREAM|SYSTEMD_EXEC_PID|HOSTNAME|(PYTEST|NOX|GITHUB|RUNNER|ACTIONS|CI|GITLAB)_.*"
    r"|(JENKINS|HUDSON|BUILDKITE|DASK)_.*|BUILD_(ID|NUMBER|TAG|URL|DISPLAY_NAME)"
    r"|(RUN|JOB)_(\w+_)?URL|JOB_(BASE_)?NAME|(NODE|STAGE|BRANCH|TAG)_NAME|NODE_LABELS|WORKSPACE.*"
    r"|EXECUTOR_NUMBER|BRANCH_IS_PRIMARY|CHANGE_(ID|URL|TITLE|AUTHOR.*|TARGET|BRANCH|FORK)"
    r"|GIT_(COMMIT|PREVIOUS_.*|(LOCAL_)?BRANCH|URL.*|(AUTHOR|COMMITTER)_.*)|BASE_BRANCH"
)
# What a private requirement may need. No test gets these.
INSTALL_ONLY = re.compile(
    r"SSH_AUTH_SOCK|(CI_JOB|GITHUB|GH|INSTALL)_TOKEN|CI_SERVER_.*|NETRC"
    r"|GIT_(CONFIG_(COUNT|KEY|VALUE).*|ASKPASS|SSH.*)"
    r"|(PIP|UV)_.*(INDEX|FIND_LINKS|PASSWORD|TOKEN|CLIENT_CERT).*"
)
SECRET_NAME = re.compile("TOKEN|SECRET|KEY|PASS|CREDENTIAL|AUTH", re.IGNORECASE)
URL_CREDENTIALS = re.compile(rb"(?<=://)[^/\s@]{1,2000}(?=@)")
SHORTEST_SECRET, SHORTEST_VALUE = 4, 8


def for_installs() -> dict[str, str]:
    given = os.environ.items()
    return {k: v for k, v in given if INSTALL_ONLY.fullmatch(k) or not HOST_ONLY.fullmatch(k)}


def inherited() -> dict[str, str]:
    return {name: x for name, x in for_installs().items() if not INSTALL_ONLY.fullmatch(name)}


def redact(text: str, only_secrets: bool = False) -> str:
    """Any variable may be private. `only_secrets` hides just those whose name says so."""
    content = redact_bytes(text.encode(errors="backslashreplace"), only_secrets)
    return content.decode(errors="replace")


def redact_bytes(content: bytes, only_secrets: bool = False) -> bytes:
    for value, name in _values_to_hide():
        if not only_secrets or SECRET_NAME.search(os.fsdecode(name)):
            content = content.replace(value, b"$" + name)
    return URL_CREDENTIALS.sub(b"***", content)


def secret_values() -> list[bytes]:
    return [value for value, name in _values_to_hide() if SECRET_NAME.search(os.fsdecode(name))]


@cache
def _values_to_hide() -> list[tuple[bytes, bytes]]:
    hidden = [item[::-1] for item in os.environ.items() if _must_hide(*item)]
    hidden.sort(key=lambda pair: -len(pair[0]))
    return [(os.fsencode(value), os.fsencode(name)) for value, name in hidden]


def _must_hide(name: str, value: str) -> bool:
    """A plain word or a path says nothing private, and hiding it would garble every message."""
    if os.path.isabs(value) and os.path.exists(value):
        return False
    if name.startswith("GIT_CONFIG_KEY_"):  # the name of a setting
        return False
    if SECRET_NAME.search(name) and value.lower() not in ("true", "false", "none"):
        return len(value) >= SHORTEST_SECRET
    is_plain = len(value) < SHORTEST_VALUE or re.fullmatch(r"[a-z]{,12}", value)
    return not (is_plain or HOST_ONLY.fullmatch(name))
