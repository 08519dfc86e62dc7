#!/usr/bin/env python
"""`nersys train` as a Ray job: ray job submit --working-dir . -- python jobs/train.py --train F --out RUN"""

import sys

from nersys.cli.jobs import run_job

if __name__ == "__main__":
    sys.exit(run_job("train"))
