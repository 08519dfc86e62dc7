#!/usr/bin/env python
"""`nersys tune` as a Ray job: ray job submit --working-dir . -- python jobs/tune.py --train F --out RUN"""

import sys

from nersys.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["tune", *sys.argv[1:]]))
