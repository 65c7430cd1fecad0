"""What it takes to play a CI service's jobs on this machine."""

import http.server
import shlex
import subprocess
import threading
from contextlib import contextmanager

from support import REGRESS, clean_environment

RUN_REGRESS = f'exec {shlex.join(REGRESS)} "$@"'
# The base branch's runs are the folders in $RUNS. A file there named after a call makes it fail.
GH = """
if [ -e "$RUNS/${2##*/}.fails" ]; then echo "HTTP 502" >&2; exit 1; fi
case "$2" in
  list)
    [ "$6 $8" = "main push" ] || exit 1
    echo "[$(ls "$RUNS" | sed -n 's/^[0-9]*$/{"databaseId": &}/p' | sort -r | paste -sd,)]" ;;
  download) cp "$RUNS/$3/results.json" "$7" ;;
  *)
    run=${2%/*}
    if [ -e "$RUNS/${run##*/}/results.json" ]; then found='{"expired": false}'; fi
    echo "{\\"artifacts\\": [$found]}" ;;
esac"""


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


def commit(folder):
    """Commits all that is in the folder, and returns the commit's id."""
    git = ["git", "-C", folder, "-c", "user.name=a", "-c", "user.email=a@example.invalid"]
    for arguments in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "a", "--allow-empty"]):
        subprocess.run([*git, *arguments], check=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()


@contextmanager
def gitlab_registry():
    """GitLab's registry of generic packages. Yields its files by path, and a job's variables."""
    files = {}

    class Registry(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            is_found = self.path in files and self.headers["JOB-TOKEN"] == "job-token"
            self.send_response(200 if is_found else 404)
            self.end_headers()
            self.wfile.write(files[self.path] if is_found else b"")

        def do_PUT(self):
            files[self.path] = self.rfile.read(int(self.headers["Content-Length"]))
            self.do_GET()

    with http.server.HTTPServer(("127.0.0.1", 0), Registry) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        variables = {"CI_API_V4_URL": f"http://127.0.0.1:{server.server_port}", "no_proxy": "*"}
        variables |= {"CI_JOB_TOKEN": "job-token", "CI_PROJECT_ID": "1"}
        try:
            yield files, variables | {"CI_DEFAULT_BRANCH": "main"}
        finally:
            server.shutdown()


def merge_request(base):
    return {
        "CI_MERGE_REQUEST_IID": "1",
        "CI_MERGE_REQUEST_PROJECT_ID": "1",
        "CI_MERGE_REQUEST_TARGET_BRANCH_NAME": "main",
        "CI_MERGE_REQUEST_DIFF_BASE_SHA": base,
    }
