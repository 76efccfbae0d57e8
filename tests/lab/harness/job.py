"""A workflow job, as a test sees it."""

import threading
import uuid
from dataclasses import dataclass, field
from typing import Literal

from . import names
from .instance import Instance
from .waiting import wait_until

# Where a job can be held on its way in, and what the Listener has logged by then:
# "acknowledged" and "acquiring": only the acknowledgement, though after "acquiring" it cannot be requeued;
# "acquired": also "Job request ... received" and "Running job".
Hold = Literal["acknowledged", "acquiring", "acquired"]


@dataclass(eq=False)
class Job:
    number: int
    name: str
    steps: list[str] = field(repr=False)
    env: dict[str, str] = field(repr=False)
    files: dict[str, str] | None = field(repr=False)  # None: no checkout
    auth: str = "msi"
    wanted_instance: str | None = None
    wanted_runner: int | None = None
    hold: Hold | None = None

    state: str = "queued"  # then assigned, acknowledged, acquired, running, completed
    result: str | None = None  # succeeded, failed, cancelled or lost
    instance: Instance | None = None
    runner: int | None = None
    output: str = field(default="", repr=False)
    step_codes: list[int] = field(default_factory=list)  # of the test's own steps; -N is signal N
    hook_codes: dict[str, int] = field(default_factory=dict)  # "started" and "completed"
    requeues: int = 0
    held: bool = False
    cancel_requested: bool = False
    worker_pid: int | None = None  # as the host numbers it
    worker_exit_time: float | None = None
    id: str = field(default_factory=lambda: str(uuid.uuid4()), repr=False)
    released: threading.Event = field(default_factory=threading.Event, repr=False)

    @property
    def run_id(self) -> str:
        return str(7_000_000_000 + self.number)

    @property
    def on_gitlab(self) -> bool:
        return self.instance is not None and self.instance.image.runner == "gitlab"

    @property
    def url(self) -> str:
        if self.on_gitlab:
            return f"{names.GITLAB_URL}/{names.REPOSITORY}/-/jobs/{self.run_id}"
        return f"{names.GITHUB_URL}/{names.REPOSITORY}/actions/runs/{self.run_id}"

    @property
    def workspace(self) -> str:
        if self.on_gitlab:
            return f"/home/runner/builds/lab/{self.runner}/{names.REPOSITORY}"
        repository = names.REPOSITORY.partition("/")[2]
        return f"/opt/actions-runner/{self.runner}/_work/{repository}/{repository}"

    def wait(self, timeout: float = 120) -> str:
        """Return the result, once the Worker has also exited."""

        def ended() -> str | None:
            return self.result if self.worker_pid is None or self.worker_exit_time else None

        return wait_until(ended, timeout, f"job {self.name} to end")

    def wait_started(self, timeout: float = 60) -> None:
        wait_until(
            lambda: self.worker_pid or self.state == "running", timeout, f"job {self.name} to get a Worker"
        )

    def wait_output(self, text: str, timeout: float = 60) -> None:
        wait_until(lambda: text in self.output, timeout, f"job {self.name} to print {text!r}")

    def wait_held(self, timeout: float = 60) -> None:
        wait_until(lambda: self.held, timeout, f"job {self.name} to be {self.hold}")

    def release(self) -> None:
        self.released.set()

    def cancel(self) -> None:
        self.cancel_requested = True
