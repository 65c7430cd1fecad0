import pytest
import tomlkit


@pytest.fixture
def reduced(warm):
    """Reduces one case on the toy compiler, or another, and gives its result with its script."""

    def reduce(*case, settings="", compiler="toy:buggy", verify=False, init="", more="", **options):
        warm.case("a", *case, init=init, more=more)
        backend = tomlkit.dumps({"backends": {"b": {"compiler": compiler, "options": options}}})
        warm.pipeline(settings, backend)
        run = warm.run("--jobs", "1", "--no-cache", verify=verify)
        result = run["s/a@b"]
        assert not [note for note in result["notes"] if "broke" in note]
        return (
            result | result["reduction"] | {"script": run.bundle("s/a@b").read("repro.py").decode()}
        )

    return reduce
