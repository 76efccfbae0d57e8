"""Fixtures for tests that need a lab."""

from contextlib import ExitStack
from typing import Any, Callable, Generator, Iterator

import pytest

from harness import Lab, LabError
from harness.aws.lab import AwsLab
from harness.definitions.tally import TALLY
from harness.host import require_isolation

pytest.register_assert_rewrite("support")
import support  # noqa: E402

_LABS: dict[str, list[Lab]] = {}


def pytest_sessionstart() -> None:
    try:
        require_isolation()
    except LabError as error:
        raise pytest.UsageError(str(error)) from None


def pytest_sessionfinish(session: pytest.Session) -> None:
    if hasattr(session.config, "workeroutput"):
        session.config.workeroutput["validated"] = TALLY.rows()


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any) -> None:
    for row in getattr(node, "workeroutput", {}).get("validated", []):
        TALLY.count(*row)


def pytest_terminal_summary(terminalreporter: Any) -> None:
    """With -vv, it also lists the routes that Launchpad called."""
    if lines := TALLY.summary(routes=terminalreporter.verbosity > 0):
        terminalreporter.section("API definitions")
        terminalreporter.write_line("\n".join(lines))


@pytest.fixture(autouse=True)
def keeps_to_the_api_definitions() -> Iterator[None]:
    yield
    if violations := TALLY.take_violations():
        pytest.fail("\n".join(violations[:20]), pytrace=False)


@pytest.fixture
def make_lab(request: pytest.FixtureRequest) -> Iterator[Callable[..., Lab]]:
    """Takes Lab's arguments, and `cloud`. The labs are closed after the test."""
    labs = _LABS[request.node.nodeid] = []
    with ExitStack() as cleanup:

        def make(*args: Any, cloud: str = "azure", **options: Any) -> Lab:
            labs.append(cleanup.enter_context({"azure": Lab, "aws": AwsLab}[cloud](*args, **options)))
            return labs[-1]

        yield make
        del _LABS[request.node.nodeid]
        errors = [event.detail for lab in labs for event in lab.events.find("harness_error")]
    assert not errors, "the simulator itself failed:\n" + "\n".join(errors)


@pytest.fixture
def fleet(make_lab: Callable[..., Lab]) -> Callable[..., Lab]:
    """Takes the arguments of support.options, and gives a fleet whose supervisors have reported in."""

    def make(runners: int = 2, **arguments: Any) -> Lab:
        lab = make_lab(**support.options(runners=runners, **arguments))
        support.await_supervisors(lab)
        return lab

    return make


@pytest.fixture
def group(fleet: Callable[..., Lab]) -> Callable[..., Lab]:
    """The same on AWS, where an instance must hear of its termination."""
    return lambda **arguments: fleet(
        cloud="aws", **arguments | {"fleet": {"eviction_poll": "500ms", **arguments.get("fleet", {})}}
    )


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    report = (yield).get_result()
    if report.failed:
        for lab in _LABS.get(item.nodeid, []):
            report.sections.extend(lab.report())
