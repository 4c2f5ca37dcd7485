"""Reading `Retry-After`."""

import time
from datetime import UTC
from email.utils import parsedate_to_datetime

_LONGEST_WAIT = 86_400.0


def retry_after_seconds(header: str) -> float | None:
    """The header holds seconds or a date. Anything else counts as none."""
    try:
        if header.isascii() and header.isdigit():
            seconds = float(header)
        else:
            date = parsedate_to_datetime(header)
            seconds = date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()
    except (ValueError, OverflowError):
        return None
    return min(max(seconds, 0), _LONGEST_WAIT)
