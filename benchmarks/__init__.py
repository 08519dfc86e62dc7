"""Each script runs nersys and its peer side by side on a data folder, and prints a table. See docs/benchmarks.md."""
