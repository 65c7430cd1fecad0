"""Flags that several commands take."""

from __future__ import annotations

import argparse
from pathlib import Path

PIPELINE = "pipeline.toml"


def add_pipeline(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-f", "--file", default=PIPELINE, metavar="PIPELINE", help="default: pipeline.toml"
    )


def add_artifacts(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--artifacts", type=Path, metavar="DIR", help="default: artifacts, beside the pipeline"
    )


def add_jobs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-j", "--jobs", type=positive, metavar="N", help="default: the cores")


def add_selection(parser: argparse.ArgumentParser) -> None:
    """Each may be given several times."""
    for flag, name, value, summary in (
        ("-k", "keywords", "TEXT", "only tests whose id holds this text"),
        ("--suite", "suites", "NAME", "only this suite, even if it has default = false"),
        ("--backend", "backends", "NAME", "only this backend"),
    ):
        parser.add_argument(
            flag, dest=name, action="append", default=[], metavar=value, help=summary
        )


def add_shard(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--shard", type=shard, metavar="I/N", help="part I of N, from 1")
    parser.add_argument("--environment", metavar="NAME", help="the shard of one environment")
    parser.add_argument("--durations", metavar="RESULTS", help="balance shards by these results")


def artifacts_folder(arguments: argparse.Namespace) -> Path:
    return Path(arguments.artifacts or Path(arguments.file).parent / "artifacts")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f'expected a whole number from 1, got "{text}"')
    return int(text)


def shard(text: str) -> tuple[int, int]:
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal() and 1 <= int(index) <= int(count) <= 10_000):
        raise argparse.ArgumentTypeError(f'expected I/N with I from 1 to N, got "{text}"')
    return int(index), int(count)
