#!/usr/bin/env python
"""`nersys tag` as a Ray job: ray job submit --working-dir . -- python jobs/predict.py MODEL INPUT --out DIR"""

import sys

from nersys.cli.jobs import run_job

if __name__ == "__main__":
    sys.exit(run_job("tag"))
