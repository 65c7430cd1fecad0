import pytest
from support import case_text


@pytest.fixture
def judged(examine):
    def judge(change, *case, more="", **settings):
        text = case_text(*case, more=more)
        return examine(text, "tampering:compiler", {"change": change}, **settings)

    return judge
