"""What installs a private requirement reaches the installer, and no test."""

import pytest

from orchestrator.environments import variables
from orchestrator.environments.variables import for_installs, inherited, redact

CREDENTIALS = ("INSTALL_TOKEN", "CI_JOB_TOKEN", "GIT_CONFIG_VALUE_1", "PIP_EXTRA_INDEX_URL")


def test_only_installs_get_credentials(monkeypatch):
    for name in (*CREDENTIALS, "MODEL_SIZE"):
        monkeypatch.setenv(name, "some-value-1")
    assert for_installs().keys() >= set(CREDENTIALS)
    assert inherited().keys() & {*CREDENTIALS, "MODEL_SIZE"} == {"MODEL_SIZE"}


def test_a_password_in_an_address_stays_out_of_messages():
    assert redact("at https://me:hunter2@git.example/x") == "at https://***@git.example/x"


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        ("MAX_NEW_TOKENS", "1024", False),
        ("EOS_TOKEN", "128001", False),
        ("TRAIN_TOKENS", "100000000", False),
        ("KEY_DIM", "4096", False),
        ("TOKENIZER", "bert", False),
        ("NUM_PASSES", "1000", False),
        ("DB_PASSWORD", "1024", True),
        ("APIKEY", "bert", True),
        ("HF_TOKEN", "123456789012", True),
    ],
)
def test_a_size_or_a_name_is_no_secret(monkeypatch, name, value, is_secret):
    monkeypatch.setenv(name, value)
    monkeypatch.setattr(variables, "_values_to_hide", variables._values_to_hide.__wrapped__)
    assert redact(f"a {value}") == (f"a ${name}" if is_secret else f"a {value}")
