"""Plays GitHub Actions: the workflow's own commands, in order, each job in its own checkout."""

import json
import re
import shutil

import pytest
import yaml
from ci.services import GH, shell, with_a_bug, with_tools
from samples import result, run_of, save, wrong

from orchestrator.commands.workflows.scaffold import workflow
from orchestrator.results import load_results

WORKFLOW = yaml.safe_load(workflow("regress.whl", shards=2))
JOBS = WORKFLOW["jobs"]
EXPRESSION = re.compile(r"\$\{\{ (.*?) }}")
OPERATORS = {"&&": " and ", "||": " or ", "!": " not "}
FUNCTIONS = {"always": lambda: True, "cancelled": lambda: False, "hashFiles": lambda _: "hash"}


def evaluated(expression, context):
    """An expression of GitHub Actions, where a name that is not in `context` is empty."""

    def in_python(token):
        if token[0].startswith("'"):
            return token[0]
        return OPERATORS.get(token[0]) or repr(context.get(token[0], ""))

    text = re.sub(r"'[^']*'|&&|\|\||!(?!=)|\w+(\.[\w-]+)+", in_python, expression)
    return eval(text.strip(), FUNCTIONS | {"endsWith": str.endswith})


def expanded(text, context):
    def spelled(found):
        value = evaluated(found[1], context)
        return json.dumps(value) if isinstance(value, bool) else value

    return EXPRESSION.sub(spelled, str(text))


class Runner:
    """One run of the workflow: a push to main, or with `base` a pull request."""

    def __init__(self, repository, folder, base="", earlier=None, secret="", private=True):
        self.repository, self.folder, self.uploads = repository, folder, folder / "uploads"
        self.runs, self.cache_steps = folder / "runs", []
        self.runs.mkdir(parents=True)
        if earlier:
            shutil.copytree(earlier, self.runs / "7")
        self.context = {"github.base_ref": base, "github.run_attempt": 1}
        self.context |= {
            "secrets.INSTALL_TOKEN": secret,
            "github.event.repository.private": private,
        }
        own = {name: expanded(value, self.context) for name, value in WORKFLOW["env"].items()}
        self.context |= {f"env.{name}": value for name, value in own.items()}
        self.variables = with_tools(folder / "tools", gh=GH) | own
        self.variables |= {
            "GITHUB_ACTIONS": "true",
            "GITHUB_WORKFLOW": "regress",
            "GITHUB_REF": "refs/pull/1/merge" if base else "refs/heads/main",
            "RUNS": str(self.runs),
        }

    def job(self, name, label, matrix=None):
        """Returns whether it succeeded, its log, and its folder."""
        home = self.folder / label
        checkout = shutil.copytree(self.repository, home / "checkout")
        context = self.context | {f"matrix.{key}": x for key, x in (matrix or {}).items()}
        succeeded, log = True, ""
        for step in JOBS[name]["steps"]:
            condition = EXPRESSION.sub(r"\1", step.get("if", "True"))
            survives = succeeded or re.search(r"always\(|cancelled\(", condition)
            if not (survives and evaluated(condition, context)):
                continue
            if "run" in step:
                passed, said = self.run(step, checkout, context)
                succeeded, log = succeeded and passed, log + said
            elif "artifact" in step["uses"]:
                settings = {key: expanded(value, context) for key, value in step["with"].items()}
                move = self.upload if "upload" in step["uses"] else self.download
                succeeded &= move(settings, checkout / settings["path"])
            elif "cache" in step["uses"]:
                self.cache_steps.append(step["name"])
        for key, value in JOBS[name].get("outputs", {}).items():
            self.context[f"needs.{name}.outputs.{key}"] = expanded(value, context)
        return succeeded, log, home

    def run(self, step, checkout, context):
        (output := checkout.with_name("OUTPUT")).write_text("")
        variables = self.variables | {"GITHUB_WORKSPACE": str(checkout)}
        variables |= {f"GITHUB_{x}": str(checkout.with_name(x)) for x in ("OUTPUT", "STEP_SUMMARY")}
        variables |= {key: expanded(value, context) for key, value in step.get("env", {}).items()}
        ended = shell([expanded(step["run"], context)], checkout, variables)
        for key, value in re.findall(r"^(\w+)=(.*)", output.read_text(), re.MULTILINE):
            context[f"steps.{step['id']}.outputs.{key}"] = value
        return ended

    def upload(self, settings, source):
        (target := self.uploads / settings["name"]).mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(source, target, dirs_exist_ok=True)
        elif source.exists():
            shutil.copy(source, target)
        return True

    def download(self, settings, target):
        """A name must be there. A pattern need match nothing."""
        found = list(self.uploads.glob(settings.get("name") or settings["pattern"]))
        for upload in found:
            shutil.copytree(upload, target / (upload.name if len(found) > 1 else ""))
        return bool(found) or "pattern" in settings

    def plan(self):
        assert self.job("plan", "plan")[0]
        return json.loads(self.context["needs.plan.outputs.matrix"])["include"]

    def shards(self):
        """Whether each succeeded."""
        ended = [self.job("shard", job["name"], job) for job in self.plan()]
        assert not any("::error" in log for _, log, _ in ended)
        return [succeeded for succeeded, _, _ in ended]


@pytest.mark.exhaustive
def test_the_gate_is_red_for_a_bug_and_for_a_missing_shard(project, tmp_path):
    with_a_bug(project)
    runner = Runner(project.root, tmp_path / "push")
    # A red shard fails, so that "Re-run failed jobs" runs it again.
    assert runner.shards() == [True, False]
    assert len(set(runner.cache_steps)) == 4

    succeeded, log, home = runner.job("gate", "gate")
    merged = load_results(runner.uploads / "report")
    assert not succeeded and merged.problems == []
    assert [test.outcome for test in merged.results] == ["passed", "failed"]
    assert (runner.uploads / "report" / merged.results[1].bundle).is_file()
    line = int(re.search(r"^::error file=cases/wrong.py,line=(\d+),", log, re.MULTILINE)[1])
    assert "relu" in (project.root / "cases/wrong.py").read_text().splitlines()[line - 1]
    assert "regress is red" in (home / "STEP_SUMMARY").read_text()

    request = Runner(project.root, tmp_path / "request", "main", runner.uploads / "results")
    assert request.shards() == [True, True] and request.job("gate", "gate")[0]
    outcomes = {test.outcome for test in load_results(request.uploads / "report").results}
    assert outcomes == {"passed", "known"}

    shutil.rmtree(runner.uploads / "shard-here-2")
    succeeded, log, _ = runner.job("gate", "gate without the red shard")
    assert not succeeded and 'shard 2/2 of "here" is missing' in log

    # What accept writes must excuse the real failure.
    assert project.regress("accept", "--artifacts", home / "checkout/artifacts").status == 0
    run = project.run()
    assert (run.status, run["s/wrong@toy"]["outcome"]) == (0, "known")


def with_regress_run(runner, script):
    """Puts a script in place of `regress run`, for tests of the steps around it."""
    tool = runner.folder / "tools/regress"
    head, real = tool.read_text().split("\n", 1)
    tool.write_text(f'{head}\nif [ "$1" = run ]; then {script}; exit; fi\n{real}')


def test_a_pull_request_whose_base_has_never_run_gets_no_baseline(project, tmp_path):
    with_a_bug(project)
    runner = Runner(project.root, tmp_path / "request", "main")
    with_regress_run(runner, 'echo "$@"')
    succeeded, log, _ = runner.job("shard", "shard", runner.plan()[0])
    assert succeeded and log == "run --environment here --shard 1/2\n"


def test_a_baseline_that_is_lost_on_its_way_is_red(project, tmp_path):
    with_a_bug(project)
    save(run_of(result("s/fine@toy")), earlier := tmp_path / "earlier")
    runner = Runner(project.root, tmp_path / "request", "main", earlier)
    job = runner.plan()[0]
    shutil.rmtree(runner.uploads / "base")
    assert not runner.job("shard", "shard", job)[0]

    (runner.runs / "download.fails").touch()
    succeeded, log, _ = runner.job("plan", "plan again")
    assert not succeeded and "lacks its baseline" in log
    assert not runner.job("gate", "gate")[0]


@pytest.mark.sampled(2)
@pytest.mark.parametrize("private", [True, False])
def test_a_fork_can_get_nothing_that_was_built_with_the_secret(project, tmp_path, private):
    with_a_bug(project)
    save(run_of(wrong("s/wrong@toy", log="a private line")), made := tmp_path / "made")
    (made / "bug.zip").write_text("a private line")
    runner = Runner(project.root, tmp_path / "push", secret="token", private=private)
    with_regress_run(runner, f"cp -r {made} artifacts; false")
    assert not runner.job("shard", "shard", runner.plan()[0])[0]
    assert runner.cache_steps == []
    # Whoever can read a private repository's artifacts was let in, and needs the zips.
    uploaded = [x.read_text() for x in (runner.uploads / "shard-here-1").iterdir()]
    assert ["a private line" in text for text in uploaded] == ([True, True] if private else [False])
    assert not runner.job("gate", "gate")[0]
    assert load_results(runner.uploads / "report").results[0].outcome == "failed"


def test_the_gate_job_cannot_be_skipped():
    triggers = yaml.safe_load(workflow("."))[True]  # YAML reads the key `on` as true
    assert JOBS["gate"]["if"] == "always()"
    assert triggers["pull_request"] is triggers["merge_group"] is None
