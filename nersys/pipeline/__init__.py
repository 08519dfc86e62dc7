"""What the runs of all tasks share: stages, their keys, the run folder, and running a plan."""
