"""Writing text that came from elsewhere, without letting it command the terminal."""

import asyncio
import os
import re
import sys
from collections.abc import Sequence

from bindings.codec.extras import spread
from gateway.protocol.events import encode

# Control characters other than tab and newline, and those that reorder the text around them.
_COMMANDS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def harmless(text: str) -> str:
    """The text with each such character spelled out. The spelling is JSON's, so JSON keeps its meaning."""
    return _COMMANDS.sub(lambda found: f"\\u{ord(found[0]):04x}", text.replace("\r", ""))


class Terminal:
    """Results go to standard output, and remarks to standard error."""

    def __init__(self) -> None:
        self._mid_line = False

    @property
    def one_screen(self) -> bool:
        """Whether results and remarks end up in the same place."""
        try:
            return os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno())
        except OSError:
            return False

    def write(self, text: str) -> None:
        if text := harmless(text):
            print(text, end="", flush=True)
            self._mid_line = not text.endswith("\n")

    def end_line(self) -> None:
        if self._mid_line:
            self.write("\n")

    def line(self, text: str) -> None:
        self.end_line()
        self.write(f"{text}\n")

    def json(self, value: object) -> None:
        self.line(spread(encode(value)).decode())

    def table(self, rows: Sequence[Sequence[str]]) -> None:
        cells = [[harmless(" ".join(cell.split())) for cell in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        for row in cells:
            self.line("  ".join(map(str.ljust, row, widths)).rstrip())

    def remark(self, text: str, end: str = "\n") -> None:
        self.end_line()
        print(harmless(text), end=end, file=sys.stderr, flush=True)

    async def ask(self) -> str | None:
        """A line that the user types; None if there is no user, or at Ctrl-D."""
        if not (sys.stdin and sys.stdin.isatty()):
            return None
        loop, typed, answer = asyncio.get_running_loop(), asyncio.Event(), ""
        loop.add_reader(sys.stdin, typed.set)  # a blocking read would hold off Ctrl-C
        try:
            while not answer:
                self.remark("> ", end="")
                await typed.wait()
                if not (line := sys.stdin.readline()):
                    self.remark("")
                    return None
                answer = line.strip()
                await asyncio.sleep(0)  # the loop may have reported this same line once more
                typed.clear()
        finally:
            loop.remove_reader(sys.stdin)
        return answer
