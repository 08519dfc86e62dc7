"""Getting labels cheaply: from word lists, from doubts about a run's labels, and by choosing what to label."""
