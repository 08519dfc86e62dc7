"""The command line, which cyclopts derives from the functions in `nersys.commands`."""
