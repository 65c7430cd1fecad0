"""Run a bundle's repro.py before and after its bug is mended."""

import ast

from support import run_script

from orchestrator.worker.compilers.script import VARIABLES


class Scripts:
    def run(self, folder):
        ended = run_script(folder)
        return ended.returncode, ended.stderr

    def fails_until_mended(self, run, test_id, said, file, mend):
        """`mend` is added to the bundle's copy of `file`. Returns the script."""
        folder = run.artifacts.parent / "unpacked"
        run.bundle(test_id).extractall(folder)
        script = (folder / "repro.py").read_text()
        status, log = self.run(folder)
        assert status != 0 and said in log, script + log
        with (folder / "local" / file).open("a") as source:
            source.write(mend)
        status, log = self.run(folder)
        assert status == 0, script + log
        assert variables_of(script) <= set(VARIABLES.split())
        return script


def variables_of(script):
    """Those that would hide a module from the lines of compile_model."""
    (function,) = (x for x in ast.parse(script).body if getattr(x, "name", "") == "compile_model")
    code = compile(ast.Module([function], []), "repro.py", "exec").co_consts[0]
    return {*code.co_varnames, *code.co_cellvars}
