import pytest

from orchestrator import cli


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs regress in this process, in an empty folder. Returns its status and all it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)

    def command(*arguments):
        status = cli.main(list(map(str, arguments)))
        return status, "".join(capsys.readouterr())

    return command
