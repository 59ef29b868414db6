import json
import os

import mixed
import pytest


def test_marks():
    assert mixed.marks() == json.loads(os.environ.get("MARKS", "[0, 0, -1, 0]"))


@pytest.mark.gpu
def test_built_for_a_device():
    assert mixed.marks()[2] >= 0
