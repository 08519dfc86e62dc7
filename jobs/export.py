#!/usr/bin/env python
"""`nersys export` as a Ray job: ray job submit --working-dir . -- python jobs/export.py --train F --out RUN"""

import sys

from nersys.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["export", *sys.argv[1:]]))
