from pathlib import Path

import pytest
from samples import result, run_of, save, wrong

from orchestrator.results import Coverage, PlanRecord, Results, Shard, load_results

A, B = result("m/a@x"), result("m/b@x")
NIGHTLY = result("m/a@y", environment="nightly")


def shard(index, *tests, count=2, environment="main", digest="one", **fields):
    ids = {"main": [A.id, B.id], "nightly": [NIGHTLY.id]}[environment]
    coverage = {"main": None, "nightly": None, environment: Coverage.of(ids)}
    plan = PlanRecord(digest=digest, environments=coverage, not_blocking=["nightly"])
    place = Shard(index=index, count=count, environment=environment)
    return run_of(*tests, shard=place, plan=plan, **fields)


@pytest.fixture
def merge(command):
    def merge(*shards):
        for number, results in enumerate(shards):
            save(results, f"shards/{number}")
        status, _ = command("merge", "shards", "--artifacts", "out")
        merged = load_results("out")
        assert merged.exit_status() == status
        return merged

    return merge


def test_whole_shards_are_green_and_can_be_merged_again(merge, command):
    extra = result("m/extra@x", optional=True)
    merged = merge(
        shard(1, A, extra), shard(2, B), shard(1, NIGHTLY, count=1, environment="nightly")
    )
    assert (merged.exit_status(), merged.shard, merged.notes) == (0, None, [])
    assert len(merged.results) == 4
    assert command("merge", "out", "--artifacts", "again")[0] == 0


@pytest.mark.parametrize(
    ("shards", "problem"),
    [
        ([], "missing its results.json"),
        ([shard(1, A)], 'shard 2/2 of "main" is missing'),
        ([shard(1, A, B)], 'shard 2/2 of "main" is missing'),
        ([shard(1, A), shard(2, B), shard(2, B)], "is there 2 times"),
        ([shard(1, A, B), shard(2, B)], "more than one shard: m/b@x"),
        ([shard(1, A), shard(2)], "have 1 tests, and the plan has 2"),
        ([shard(1, A), shard(2, B, complete=False)], 'shard 2/2 of "main" was cut short'),
        ([shard(1, A), shard(2, B, digest="two")], "from another pipeline"),
        ([shard(1, A), Results(complete=False, results=[], shard=shard(2).shard)], "cut short"),
        ([shard(1, NIGHTLY, count=1, environment="nightly")], '"main" are missing'),
    ],
)
def test_it_refuses_to_be_green(merge, shards, problem):
    merged = merge(*shards)
    assert merged.exit_status() == 1
    assert any(problem in text for text in merged.problems)


def test_a_run_of_skips_is_red_only_at_the_merge(merge):
    shards = [shard(1, result(A.id, "skipped")), shard(2, result(B.id, "skipped"))]
    assert [results.exit_status() for results in shards] == [0, 0]
    assert merge(*shards).objections() == ["no test was executed"]


BROKEN = result(NIGHTLY.id, "error", kind="infrastructure", blocking=False, environment="nightly")


@pytest.mark.parametrize(
    "nightly",
    [
        [],
        [shard(1, BROKEN, count=1, environment="nightly")],
        [Results(complete=False, results=[], shard=Shard(environment="nightly"))],
    ],
    ids=["missing", "not installed", "killed"],
)
def test_an_environment_that_does_not_block_is_reported_and_no_more(merge, nightly):
    merged = merge(shard(1, A), shard(2, B), *nightly)
    assert merged.exit_status() == 0
    assert "does not block" in "".join(merged.notes) or BROKEN in merged.results


def test_a_bug_of_two_shards_gets_the_verified_zip(merge):
    dump = "dumps/m-a/export.txt"
    files = {"0/diagnostics/3f9a1c.zip": "doubtful", "1/diagnostics/3f9a1c.zip": "verified"}
    for name, text in {**files, f"0/{dump}": "graph"}.items():
        Path("shards", name).parent.mkdir(parents=True)
        Path("shards", name).write_text(text)
    merged = merge(shard(1, wrong(A.id, verified=False, files=[dump])), shard(2, wrong(B.id)))
    assert (merged.exit_status(), list(merged.bugs), merged.problems) == (1, ["3f9a1c"], [])
    assert Path("out", merged.bugs["3f9a1c"].bundle).read_text() == "verified"
    assert Path("out", dump).read_text() == "graph"


def test_paths_in_a_results_file_lead_nowhere_else(merge, tmp_path):
    Path("shards/0/dumps").mkdir(parents=True)
    Path("shards/private").write_text("private")
    Path("shards/0/dumps/link").symlink_to(tmp_path / "shards/private")
    names = ["../private", "dumps/../../private", str(tmp_path / "shards/private"), "dumps/link"]
    merged = merge(shard(1, result(A.id, files=[*names, "results.json"])), shard(2, B))
    assert merged.results[0].files == []
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "shards"]
    assert not Path("out/dumps").exists()


def test_a_damaged_shard_leaves_no_green_report_standing(merge, command):
    assert merge(shard(1, A), shard(2, B)).exit_status() == 0
    Path("shards/1/results.json").write_text("{")
    status, said = command("merge", "shards", "--artifacts", "out")
    assert status == 2 and "shards/1/results.json: not valid JSON" in said
    assert load_results("out").exit_status() == 1


def test_a_shard_is_never_overwritten(command):
    save(shard(1, A), "one")
    assert command("merge", "one", "--artifacts", "one")[0] == 2
    assert load_results("one").results == [A]


def test_a_failed_result_blocks_whatever_its_shard_says(command):
    test = wrong("m/a@x", bug=None, bundle=None, blocking=False, message="HALF")
    plan = PlanRecord(digest="d", environments={"main": Coverage.of([test.id])})
    file = save(run_of(test, plan=plan), "shard") / "results.json"
    file.write_text(file.read_text().replace("HALF", r"half \ud800 a character"))
    status, said = command("merge", "shard")
    assert (status, load_results("artifacts").problems) == (1, [])
    assert "half ? a character" in said


def test_a_baseline_can_be_given_to_the_merge(command):
    save(shard(1, A, wrong(B.id), count=1), "shards/1")
    save(shard(1, NIGHTLY, count=1, environment="nightly"), "shards/2")
    assert command("merge", "shards", "--artifacts", "main")[0] == 1
    assert command("merge", "shards", "--artifacts", "out", "--baseline", "main")[0] == 0
    assert {x.id: x.outcome for x in load_results("out").results}[B.id] == "known"
