"""Messages that are encoded once, with holes for what changes.

A hole is filled with exactly as many bytes as its placeholder has, so protobuf's lengths stay right too.
"""

from collections.abc import Mapping

Values = Mapping[bytes, bytes]


def hole(name: str, width: int) -> str:
    return f"~{name}".ljust(width, "~")


class Template:
    def __init__(self, encoded: bytes, holes: Mapping[str, bytes]) -> None:
        self._format = encoded.replace(b"%", b"%%")
        for name, placeholder in holes.items():
            self._format = self._format.replace(placeholder.replace(b"%", b"%%"), f"%({name})s".encode())

    def fill(self, values: Values) -> bytes:
        return self._format % values
