"""What a backend's interpreter runs: `serve FD`, `eager FD`, `job FILE` or `debug FILE`."""

import importlib.util
import sys
from multiprocessing.connection import Connection
from pathlib import Path


def import_package_alone() -> None:
    # The package's parent may be the host's site-packages, which must stay off sys.path.
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    spec = importlib.util.spec_from_file_location("orchestrator", here.parent / "__init__.py")
    assert spec and spec.loader
    sys.modules["orchestrator"] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)


if __name__ == "__main__":
    import_package_alone()
    from orchestrator.worker.serving import jobs, server

    mode, argument = sys.argv[1:]
    if mode == "serve":
        server.serve(int(argument))
    elif mode == "eager":
        from orchestrator.worker.formats.pytorch import device_eager

        device_eager.serve(Connection(int(argument)))
    else:
        jobs.run_saved(Path(argument), debug=mode == "debug")
