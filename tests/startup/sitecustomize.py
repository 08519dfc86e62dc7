"""For each Python that the tests start. By default, a fifth of importing torch goes to collecting garbage."""

import gc

gc.set_threshold(100_000)
