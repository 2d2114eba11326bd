from parity import is_even


def test_two_is_even():
    assert is_even(2)


def test_seven_is_not_even():
    assert not is_even(7)
