import sys

from nersys.cli.main import main

sys.exit(main())
