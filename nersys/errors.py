"""The one exception that users are meant to read."""

import re

_CREDENTIALS = re.compile(
    r"(?<=s3://)[^\s/@:?]+:[^\s@]*@"  # an AWS secret may hold a slash
    r"|(?<=://)[^\s/@:?]*:[^\s/@]*@"
    r"|(?<=[?&])(sig|access_key|secret_key|session_token)=[^\s&'\"]*&?"
)


def redact(text: str) -> str:
    """`text` without the keys, passwords and signatures of the URIs in it."""
    return _CREDENTIALS.sub("", text)


class NersysError(Exception):
    """A problem that the user can fix. The message names the place, the value found and the fix."""

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))
