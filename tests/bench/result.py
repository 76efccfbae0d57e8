from dataclasses import dataclass


@dataclass
class Result:
    """Met if `value` is at most `target`."""

    measure: str
    value: float
    target: float
    unit: str
    baseline: str
