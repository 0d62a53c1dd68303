"""Counts drafted and kept tokens from a serving llama-server's log."""

import re
from dataclasses import dataclass

_LINE = re.compile(r"draft acceptance(?: rate)? = \S+ \( *(\d+) accepted / *(\d+) generated\)")


@dataclass
class Acceptance:
    """The server logs one line for each request that drafted anything."""

    requests: int = 0
    drafted_tokens: int = 0
    kept_tokens: int = 0

    def read(self, line: str) -> bool:
        """Whether this was such a line."""
        match = _LINE.search(line)
        if not match or not int(match[2]):
            return False
        self.requests += 1
        self.kept_tokens += int(match[1])
        self.drafted_tokens += int(match[2])
        return True

    @property
    def share(self) -> float | None:
        return self.kept_tokens / self.drafted_tokens if self.drafted_tokens else None
