import plain


def test_answer():
    assert plain.answer == 42
