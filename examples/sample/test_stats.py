from stats import largest


def test_largest_is_the_maximum():
    assert largest([3, 9, 4]) == 9
    assert largest([-5, -2]) == -2
