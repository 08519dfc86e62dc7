"""The command line. Commands import what they need only when they run, so that start-up stays fast."""
