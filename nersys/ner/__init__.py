"""The span-extraction task, for teachers and students alike."""
