import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from samples import cpp_log, run_of, wrong

from orchestrator.model.excerpt import excerpt
from orchestrator.reports import junit


@pytest.mark.parametrize("room", [300, 2000])
def test_errors_in_the_middle_outlive_the_cut(room):
    text = excerpt(cpp_log(), room)
    assert len(text) <= room and text.endswith("Set TORCH_LOGS for more")
    assert "41:9: error: 'tmp41' was not declared in this scope\n   41 | tmp41 + 1;" in text
    assert "'tmp57' was not declared" in text


def test_errors_alone_may_take_more_room():
    errors = [f"k.cpp:{n}:1: error: no match for call {n}" for n in range(100)]
    text = excerpt("\n".join(f"{line}\nnote: see here" for line in errors), 500, 8000)
    assert [line for line in text.split("\n") if line != "[...]"] == errors


def test_an_error_is_found_inside_one_long_line():
    assert "Check failed: rank is 3" in excerpt(
        f"{'a' * 5000} Check failed: rank is 3 {'b' * 5000}", 500
    )


def test_junit_keeps_the_errors_of_a_long_log():
    assert "'tmp57' was not declared" in junit.render(run_of(wrong("m/a@x", log=cpp_log())))


@seed(1)
@settings(max_examples=100, deadline=None, database=None)
@given(st.lists(st.sampled_from(["\n", "error: ", "x", "y" * 400])), st.integers(0, 900))
def test_any_text_fits_its_room(pieces, room):
    text = "".join(pieces)
    assert excerpt(text, room) == text if len(text) <= room else len(excerpt(text, room)) <= room
