import time
from types import SimpleNamespace

import pytest

from wheelyard.run.steps.environment import RESOLUTION_SECONDS, RESOLVE, Resolution


@pytest.mark.parametrize(
    ("age", "wheel_age", "offline", "reason"),
    [
        (60, 120, False, None),
        (60, 30, False, "the wheel is new"),
        (RESOLUTION_SECONDS + 60, 10**9, False, "the last resolution has expired"),
        (-RESOLUTION_SECONDS - 60, 0, False, "the last resolution has expired"),  # a wrong clock wrote it
        (RESOLUTION_SECONDS + 60, 30, True, None),
    ],
)
def test_a_resolution_expires_and_does_not_serve_a_newer_wheel(age, wheel_age, offline, reason):
    now = time.time()
    requirements = SimpleNamespace(offline=offline, not_before=now - wheel_age)
    assert RESOLVE.why_outdated(requirements, Resolution({}, now - age)) == reason
