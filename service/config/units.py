"""Numbers as people write them: 30s, 1h30m, 16MiB, 10_000. Each reader raises ValueError with what it expects."""

import math
import re

_NUMBER = r"\d+(?:\.\d+)?"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_SPAN = re.compile(rf"({_NUMBER}) ?({'|'.join(_SECONDS)}) ?")
_SIZE = re.compile(rf"({_NUMBER}) ?(?:([KMGT])(i?)B?|B)", re.IGNORECASE)
_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def boolean(text: str) -> bool:
    if text.lower() not in _TRUTH:
        raise ValueError("must be true or false")
    return _TRUTH[text.lower()]


def integer(text: str, expected: str = "a whole number") -> int:
    value = number(text, expected)
    if not value.is_integer():
        raise ValueError(f"must be {expected}")
    return int(value)


def number(text: str, expected: str = "a number") -> float:
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise ValueError(f"must be {expected}")


def seconds(text: str) -> float:
    if text and not _SPAN.sub("", text):
        return sum(float(amount) * _SECONDS[unit] for amount, unit in _SPAN.findall(text))
    return number(text, "a duration such as 500ms, 30s, 5m, 12h or 30d")


def explicit_seconds(text: str) -> float:
    if not _SPAN.match(text):
        raise ValueError("needs a unit, as in 12h or 30d")
    return seconds(text)


def days(text: str) -> float:
    return seconds(text) / _SECONDS["d"] if _SPAN.match(text) else number(text, "a number of days")


def size(text: str) -> int:
    if not (match := _SIZE.fullmatch(text)):
        return integer(text, "a size such as 65536, 64KiB or 16MiB")
    power = "KMGT".index(match[2].upper()) + 1 if match[2] else 0
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)
