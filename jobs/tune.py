#!/usr/bin/env python
"""`nersys tune` as a Ray job: ray job submit --working-dir . -- python jobs/tune.py --train F --out RUN"""

import sys

from nersys.cli.jobs import run_job

if __name__ == "__main__":
    sys.exit(run_job("tune"))
