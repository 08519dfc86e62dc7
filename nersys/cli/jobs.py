"""What the scripts in `jobs/` call."""

from __future__ import annotations

import sys
from pathlib import Path

from nersys.cli.main import main
from nersys.sample import SAMPLE


def run_job(command: str) -> int:
    """Run `command` with the script's arguments or, given none, on the synthetic sample."""
    if sys.argv[1:2] == ["link"]:
        return main(["link", "predict" if command == "tag" else command, *sys.argv[2:]])
    if sys.argv[1:]:
        return main([command, *sys.argv[1:]])
    # Not the working directory, which Ray deletes after a job that uploaded it.
    run = (Path.home() / ".cache").resolve() / "nersys" / "sample-run"
    titles = str(SAMPLE / "unlabeled.txt")
    sample = ["--train", str(SAMPLE / "train.jsonl"), "--unlabeled", titles, "--out", str(run)]
    sample += ["--preset", "quick", "--config", str(SAMPLE / "demo.yaml")]
    print(f"No arguments, so this job runs on the synthetic sample, in {run}", flush=True)
    if command == "tag":
        return main(["export", *sample]) or main(["tag", str(run / "model"), titles, "--out", str(run / "tagged")])
    return main([command, *sample])
