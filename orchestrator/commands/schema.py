"""regress schema"""

from __future__ import annotations

import argparse
import json

from orchestrator.model.errors import GREEN
from orchestrator.spec.tables import PipelineFile


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Editors read it through a first line such as #:schema pipeline.schema.json"


def main(arguments: argparse.Namespace) -> int:
    print(json.dumps(PipelineFile.model_json_schema(), indent=2))
    return GREEN
