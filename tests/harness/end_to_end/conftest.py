import itertools

import pytest

from subjects import Subject


@pytest.fixture
def subject(request, tmp_path, shared_cache):
    """Makes a copy of one of tests/projects. Its folder has a space and an accent, as users' do."""
    numbers = itertools.count()

    def make(name, engine="docker", cache=shared_cache):
        if engine == "docker":
            request.getfixturevalue("docker_client")
        return Subject(tmp_path / f"my projé {next(numbers)}", cache, engine).copy(name)

    return make
