import cythonic


def test_triangle():
    assert cythonic.triangle(4) == 10
