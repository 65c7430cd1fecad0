import asyncio
import io
import logging
import threading
import zipfile

import pytest

from orchestrator import diagnostics as d


def contents(folder):
    files = filter(lambda path: path.is_file(), folder.rglob("*"))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def collected(condition, work, **options):
    with d.collect_when(condition, collector=contents, **options) as collection:
        work()
    return collection.result


def test_a_callable_is_called_only_if_its_data_is_kept():
    calls = []

    def work():
        d.write("a", lambda: calls.append(1) or "text")

    work()
    assert collected(d.never, work) is None
    assert calls == []
    assert collected(d.always, work) == {"a": b"text"}


def test_writing_never_raises_never_escapes_and_keeps_both_copies():
    def work():
        for name, data in [
            ("a.txt", "1"),
            ("a.txt", b"2"),
            ("../b", "3"),
            ("c", lambda: 1 / 0),
            ("d", 4),
        ]:
            d.write(name, data)

    assert collected(d.always, work) == {"a.txt": b"1", "a.2.txt": b"2", "b": b"3"}


def test_a_failure_is_zipped_and_goes_on(tmp_path):
    with pytest.raises(KeyError), d.collect_when(d.when_fail, collector=d.zip_to(tmp_path / "z")):
        d.write("a", "1")
        raise KeyError
    assert zipfile.ZipFile(tmp_path / "z").read("a") == b"1"
    assert collected(d.when_fail, lambda: d.write("a", "1")) is None


@pytest.mark.parametrize("broken", ["condition", "collector"])
def test_a_condition_or_collector_that_raises_is_logged(monkeypatch, broken):
    # Not from stderr, since a compiler that an earlier test imported may have set logging up.
    monkeypatch.setattr(d.logger, "handlers", [logging.StreamHandler(log := io.StringIO())])
    parts = {"condition": d.always, "collector": contents, broken: lambda _: 1 / 0}
    with pytest.raises(KeyError), d.collect_when(**parts):
        raise KeyError
    assert "ZeroDivisionError" in log.getvalue()


@pytest.mark.parametrize(("nested", "expected"), [(False, None), (True, {"a": b"1"})])
def test_only_the_outermost_collects_unless_told_otherwise(nested, expected):
    inner = []

    def work():
        inner.append(collected(d.always, lambda: d.write("a", "1"), nested=nested))

    assert collected(d.always, work) == {"a": b"1"}
    assert inner == [expected]


@pytest.mark.parametrize(
    ("written", "holds"),
    [
        ({"when_called_by_function": "lower_graph"}, True),
        ({"when_called_by_function": "lower"}, False),
        ({"when_called_by_function": "lower", "prefix": True}, True),
        ("when_not_in_tests", False),
        ({"any": ["failed", "always"]}, True),
        ({"all": ["failed", "always"]}, False),
        ({"not": "failed"}, True),
    ],
)
def test_conditions_as_a_pipeline_writes_them(written, holds):
    def lower_graph():
        d.write("a", "1")

    assert bool(collected(d.condition_from_toml(written), lower_graph)) == holds


def test_state_is_per_thread_and_per_task():
    def from_another_thread():
        thread = threading.Thread(target=d.write, args=("a", "1"))
        thread.start()
        thread.join()

    assert collected(d.always, from_another_thread) == {}

    async def task(name):
        with d.collect_when(d.always, collector=contents) as collection:
            await asyncio.sleep(0)
            d.write(name, "")
            await asyncio.sleep(0)
        return list(collection.result)

    async def both():
        return await asyncio.gather(task("a"), task("b"))

    assert asyncio.run(both()) == [["a"], ["b"]]
