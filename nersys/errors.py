"""The one exception that users are meant to read."""


class NersysError(Exception):
    """A problem that the user can fix. The message names the place, the value found and the fix."""
