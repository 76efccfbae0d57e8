from dataclasses import dataclass

HEADING = f"{'MEASURE':52}{'RESULT':>12}{'TARGET':>12}        BESIDE"


@dataclass
class Result:
    """Met if `value` is at most `target`."""

    measure: str
    value: float
    target: float
    unit: str
    baseline: str
    digits: int = 1

    @property
    def met(self) -> bool:
        return self.value <= self.target

    def __str__(self) -> str:
        value = f"{self.value:.{self.digits}f} {self.unit}"
        target = "-" if self.target == float("inf") else f"{round(self.target, self.digits):g} {self.unit}"
        verdict = "" if target == "-" else "ok" if self.met else "MISS"
        return f"{self.measure:52}{value:>12}{target:>12}  {verdict:4}  {self.baseline}"
