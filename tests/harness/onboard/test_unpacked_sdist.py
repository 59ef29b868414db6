import pytest

from wheelyard.run.digests import Digests
from wheelyard.run.sources import Sources


@pytest.mark.parametrize("is_sdist", [True, False])
def test_only_an_sdist_keeps_the_generated_sources_that_git_would_ignore(subject, tmp_path, is_sdist):
    subject.write({".gitignore": "*.cxx\n", "src/generated.cxx": "", "src/stale.so": ""})
    subject.write({"PKG-INFO": "Name: demo\n"} if is_sdist else {})
    listing = Sources(subject.root, Digests(tmp_path / "digests")).listing(["src"])
    assert list(listing) == (["src/generated.cxx"] if is_sdist else [])
