"""Where a new project gets regress from. Never a name: that could install somebody else's code."""

from __future__ import annotations

import json
import re
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from urllib.parse import quote, urlsplit
from urllib.request import url2pathname

from orchestrator.model.errors import UsageError

DISTRIBUTION = "regress-gate"
UNKNOWN = "git+https://example.invalid/regress.git"
CHECKOUT = Path(__file__).resolve().parents[3]
SCP_STYLE = re.compile(r"([\w.-]+@[\w.-]+):(?!//)/?(.+)")


def given_source(text: str) -> str:
    """A URL that pip installs, from a git URL, the URL of an archive, or a path."""
    if match := SCP_STYLE.fullmatch(text):
        text = f"ssh://{match[1]}/{match[2]}"
    if re.match(r"(git\+)?(https?|ssh|git|file)://.", text):
        ready = text.startswith(("git+", "file:")) or re.search(r"\.(whl|zip|tar\.gz)(#|$)", text)
        return _publishable(text if ready else f"git+{text}")
    if Path(text).is_file() or (Path(text) / "pyproject.toml").is_file():
        return Path(text).resolve().as_uri()
    raise UsageError(
        f'--source: expected the git URL of regress, or its wheel or checkout, got "{text}"'
    )


def installed_source() -> str:
    origin = {}
    with suppress(metadata.PackageNotFoundError, ValueError):
        origin = json.loads(metadata.distribution(DISTRIBUTION).read_text("direct_url.json") or "")
    if "vcs_info" in origin:
        folder = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
        return _publishable(f"git+{origin['url']}@{origin['vcs_info']['commit_id']}{folder}")
    if "dir_info" in origin:
        return _checkout(Path(url2pathname(urlsplit(origin["url"]).path)))
    if "url" in origin:
        return _publishable(origin["url"])
    return _checkout(CHECKOUT) if (CHECKOUT / "pyproject.toml").is_file() else UNKNOWN


def is_reachable(source: str) -> bool:
    """Whether a CI runner can hope to install it."""
    return source != UNKNOWN and not source.removeprefix("git+").startswith("file:")


def over_https(source: str) -> str:
    return re.sub(r"^git\+ssh://(?:[^/@]*@)?([^/:]+)(?::\d+)?/", r"git+https://\1/", source)


def main_branch(folder: Path) -> str:
    """The one that pull requests go to."""
    with suppress(OSError, subprocess.CalledProcessError):
        head = _git(folder, "symbolic-ref", "--short", "refs/remotes/origin/HEAD")
        return head.removeprefix("origin/")
    with suppress(OSError, subprocess.CalledProcessError):
        return "master" if _git(folder, "branch", "--show-current") == "master" else "main"
    return "main"


def _git(folder: Path, *arguments: str) -> str:
    command = ["git", "-C", str(folder), *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def _checkout(folder: Path) -> str:
    with suppress(OSError, subprocess.CalledProcessError, UsageError):
        if (folder / ".git").exists():
            remote = given_source(_git(folder, "remote", "get-url", "origin"))
            if is_reachable(remote):
                return f"{remote}@{_git(folder, 'rev-parse', 'HEAD')}"
    return folder.as_uri()


def _publishable(url: str) -> str:
    """Without credentials, and with nothing that means something to a shell, YAML or TOML."""
    url = re.sub(r"^((?:git\+)?https?://)[^/]*@", r"\1", url)
    return quote(url, safe="%/:@+#=&?~")
