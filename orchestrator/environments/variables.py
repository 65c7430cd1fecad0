"""Which environment variables reach a worker, and how their values stay out of reports."""

from __future__ import annotations

import os
import re
from functools import cache
from pathlib import Path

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
    r"|TORCH_(CPU|GPU)_INDEX|REGRESS_TORCH_BUILD"
)
# The word must end there, so that TOKENIZER, AUTHOR and NUM_PASSES name no secret.
SECRET_NAME = re.compile(
    "(TOKEN|SECRET|KEY|PASS(WORD|WD|PHRASE)?|CREDENTIAL|AUTH(ORIZATION)?)S?(?![A-Z])", re.IGNORECASE
)
# A short number is a size or an id, as in MAX_NEW_TOKENS and EOS_TOKEN, unless it is a password.
NUMBER, PASSWORD_NAME = re.compile(r"[-+]?[\d.]{1,11}"), re.compile("PASS|SECRET", re.IGNORECASE)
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
        if not only_secrets or _is_secret(name, value):
            content = content.replace(os.fsencode(value), os.fsencode(f"${name}"))
    return URL_CREDENTIALS.sub(b"***", content)


def files_with_secrets(folder: Path) -> list[str]:
    """Those that spell a secret variable's value. To mask it would change what the code does."""
    signs: list[bytes] = []
    for value, name in _values_to_hide():
        # A short one may be part of any word, so it counts only as a whole string.
        forms = [value] if len(value) >= SHORTEST_VALUE else [f'"{value}"', f"'{value}'"]
        signs += map(os.fsencode, forms) if _is_secret(name, value) else []
    files = sorted(filter(Path.is_file, folder.rglob("*"))) if signs else []
    found = (file for file in files if any(map(file.read_bytes().__contains__, signs)))
    return [file.relative_to(folder).as_posix() for file in found]


@cache
def _values_to_hide() -> list[tuple[str, str]]:
    """The longest first, since one may be a part of another."""
    hidden = [(value, name) for name, value in os.environ.items() if _must_hide(name, value)]
    return sorted(hidden, key=lambda pair: -len(pair[0]))


def _must_hide(name: str, value: str) -> bool:
    """A plain word or a path says nothing private, and hiding it would garble every message."""
    if os.path.isabs(value) and os.path.exists(value):
        return False
    if name.startswith("GIT_CONFIG_KEY_"):  # the name of a setting
        return False
    is_plain = len(value) < SHORTEST_VALUE or re.fullmatch(r"[a-z]{,12}", value)
    is_plain = is_plain or NUMBER.fullmatch(value) or HOST_ONLY.fullmatch(name)
    return _is_secret(name, value) or not is_plain


def _is_secret(name: str, value: str) -> bool:
    if len(value) < SHORTEST_SECRET or value.lower() in ("true", "false", "none"):
        return False
    is_size = NUMBER.fullmatch(value) and not PASSWORD_NAME.search(name)
    return bool(SECRET_NAME.search(name) and not is_size)
