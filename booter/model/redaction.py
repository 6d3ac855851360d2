"""Takes credentials out of the URLs in a text."""

import re

# One slash is enough, since a URL that was asked for as a path has lost the other.
_USER_INFO = re.compile(r"(:/+)\S*@")
_QUERY = re.compile(r"\?\S+")


def without_credentials(text: str) -> str:
    """Drops each URL's user and password, and its query, which may hold a token or a signature."""
    return _QUERY.sub("", without_user_info(text))


def without_user_info(text: str) -> str:
    """Drops each URL's user and password."""
    return _USER_INFO.sub(r"\1", text)
