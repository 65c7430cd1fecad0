"""What installs a private requirement reaches the installer, and no test."""

from orchestrator.environments.variables import for_installs, inherited, redact

CREDENTIALS = ("INSTALL_TOKEN", "CI_JOB_TOKEN", "GIT_CONFIG_VALUE_1", "PIP_EXTRA_INDEX_URL")


def test_only_installs_get_credentials(monkeypatch):
    for name in (*CREDENTIALS, "MODEL_SIZE"):
        monkeypatch.setenv(name, "some-value-1")
    assert for_installs().keys() >= set(CREDENTIALS)
    assert inherited().keys() & {*CREDENTIALS, "MODEL_SIZE"} == {"MODEL_SIZE"}


def test_a_password_in_an_address_stays_out_of_messages():
    assert redact("at https://me:hunter2@git.example/x") == "at https://***@git.example/x"
