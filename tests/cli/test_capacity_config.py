"""What is said of a [capacity] section that cannot work."""

import pytest

pytestmark = pytest.mark.capacity
FLEET = "[fleet]\nstore = https://a.example/c\n"
JOBS = "max_runners = 4\nmetric = jobs\nlabels = a\ngithub_token_file = /t\n"


@pytest.mark.parametrize(
    "keys, message",
    [
        ("", "needs a 'max_runners'"),
        ("min_runners = 5\nmax_runners = 4", "at least min_runners, which is 5"),
        ("max_runners = 4\nscale_up_threshold = 80", "shares of at most 1"),
        ("max_runners = 4\nscale_up_threshold = 0,8", "with a point"),
        ("max_runners = 4\nscale_down_factor = 1.5", "scale_down_factor below it"),
        ("max_runners = 4\nscale_up_factor = 2\nscale_up_adjustment = 1", "Keep one of the two"),
        ("max_runners = 4\nscale_down_adjustment = -1", "not a whole number"),
        ("max_runners = 4\ngithub_repositories = o/r", "metric = jobs"),
        (JOBS, "needs the runners' 'labels', 'github_repositories'"),
        (JOBS + "github_repositories = o/r, https://github.com/o/s", "OWNER/NAME"),
        (JOBS + "github_repositories = o/r, O/R", "appears twice"),
        (JOBS.replace("= a", "= [self-hosted, a]") + "github_repositories = o/r", "no brackets"),
        ("max_runners = 4\n[fleet]\nrunner = gitlab", "runners_per_instance"),
    ],
)
def test_each_mistake_is_named(ctl, tmp_path, keys, message):
    (tmp_path / "a.conf").write_text(f"{FLEET}[capacity]\n{keys}\n")
    done = ctl("config", "a.conf")
    assert done.returncode == 64 and message in done.stderr


def test_what_config_prints_means_the_same(ctl, tmp_path):
    override = (
        "[override day]\nstart = 2026-01-05 08:00\nend = 2026-01-05 18:00\nrepeat = daily\nmin_runners = 0\n"
    )
    for text, sized in (
        (FLEET, False),
        (f"{FLEET}[capacity]\n{JOBS}github_repositories = o/r,o/s\n{override}", True),
    ):
        (tmp_path / "a.conf").write_text(text)
        (tmp_path / "b.conf").write_text(printed := ctl("config", "a.conf").stdout)
        assert ctl("config", "b.conf").stdout == printed and ("[capacity]" in printed) == sized
