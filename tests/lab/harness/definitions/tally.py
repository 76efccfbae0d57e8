"""What every lab of this process has checked, and what it has found."""

import threading
from collections import Counter

_COLUMNS = ("requests", "replies", "requests without", "replies without")


class Tally:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts: Counter[tuple[str, str]] = Counter()
        self._violations: list[str] = []

    def count(self, column: str, name: str, number: int = 1) -> None:
        with self._lock:
            self._counts[column, name] += number

    def violation(self, text: str) -> None:
        self.count("violations", "")
        with self._lock:
            self._violations.append(text)

    def take_violations(self) -> list[str]:
        """Those since the last call, each once."""
        with self._lock:
            taken, self._violations = self._violations, []
        return list(dict.fromkeys(taken))

    def rows(self) -> list[tuple[str, str, int]]:
        """The arguments for `count`, in another process."""
        with self._lock:
            return sorted((column, name, number) for (column, name), number in self._counts.items())

    def summary(self, routes: bool = False) -> list[str]:
        rows, counts = self.rows(), self._counts
        names = sorted({name for column, name, _ in rows if column in _COLUMNS})
        if not names:
            return []
        table: list[list[object]] = [["", "validated", "", "no definition", ""]]
        table += [["API", *("requests", "replies") * 2]]
        table += [[name, *(counts[column, name] for column in _COLUMNS)] for name in names]
        table += [["all", *(sum(counts[column, name] for name in names) for column in _COLUMNS)]]
        lines = ["{:<20}{:>10}{:>10}{:>16}{:>10}".format(*row).rstrip() for row in table]
        lines.append("Requests are Launchpad's. Replies are those to any caller.")
        shown = ("departure", "route") if routes else ("departure",)
        lines += [f"{column}: {name} ({number})" for column, name, number in rows if column in shown]
        return [*lines, f"violations: {counts['violations', '']}"]


TALLY = Tally()
