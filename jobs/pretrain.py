#!/usr/bin/env python
"""`nersys pretrain` as a Ray job: ray job submit --working-dir . -- python jobs/pretrain.py --train F --out RUN"""

import sys

from nersys.cli.jobs import run_job

if __name__ == "__main__":
    sys.exit(run_job("pretrain"))
