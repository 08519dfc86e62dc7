#!/usr/bin/env python
"""`nersys pretrain` as a Ray job: ray job submit --working-dir . -- python jobs/pretrain.py --train F --out RUN"""

import sys

from nersys.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["pretrain", *sys.argv[1:]]))
