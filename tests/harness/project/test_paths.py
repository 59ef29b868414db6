from pathlib import PurePosixPath

from hypothesis import given
from hypothesis import strategies as st

from wheelyard.project.paths import folders_of, under

names = st.lists(st.sampled_from(["a", "ab", "b"]), min_size=1, max_size=4).map("/".join)


@given(names, st.sets(names | st.just("")))
def test_under_agrees_with_pathlib(name, paths):
    assert under(name, paths) == any(PurePosixPath(name).is_relative_to(path) for path in paths)


@given(st.lists(names))
def test_folders_of_gives_every_parent(files):
    parents = {str(parent) for name in files for parent in PurePosixPath(name).parents}
    assert {folder or "." for folder in folders_of(files)} == parents


def test_the_cost_of_under_does_not_depend_on_the_number_of_paths():
    class Counted(str):
        comparisons = 0
        __hash__ = str.__hash__

        def __eq__(self, other):
            Counted.comparisons += 1
            return str(self) == other

    paths = {Counted(f"lib/m{number}") for number in range(1000)}
    assert under("lib/m999/a/b", paths) and Counted.comparisons == 1
