"""The noxfile that builds one environment, or runs its build commands. The host gives the order."""

import json
import os
import signal
import threading

import nox

# Popped, so that the commands that it starts do not inherit it.
ORDER = json.loads(os.environ.pop("REGRESS_ORDER"))


def end_with_host() -> None:
    """The read returns only once the host has died and its end of the pipe is closed."""
    os.read(int(ORDER["lifeline"]), 1)
    os.killpg(0, signal.SIGKILL)


threading.Thread(target=end_with_host, daemon=True).start()


@nox.session(python=ORDER["python"] or None, venv_backend=ORDER["backend"], reuse_venv=True)
def environment(session: nox.Session) -> None:
    session.chdir(ORDER["root"])
    for arguments in ORDER["installs"]:
        session.install(*arguments, silent=False)
    for command in ORDER["commands"]:
        session.run(*command, external=True)
