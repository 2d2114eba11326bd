import pytest

from gearshift_adapters.evaluation import matches
from gearshift_adapters.evaluation.report import wilson


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("3 + 4 = **7**.", 7),
        ("It costs $1,234.50", "1234.5"),
        ("The answer is 12, from 3 x 4.", "12"),
        (r"So \boxed{-3} in 2 steps", "-3"),
        ("Answer: 1\nNo, the answer is 2", 2),
        ("About 45%", "45%"),
        ("It is 3/4.", "3/4"),
        ("  PARIS. ", "Paris"),
        ("The capital of France is **Paris**.", "Paris"),
        ("It is not Lyon. It is Paris.", "Paris"),
        ("Yes, since 7 is prime.", "yes"),
        ("B) Mercury", "B"),
        ("Thinking.\n**Answer:** (c)", "C"),
        ("True.", True),
        ('Here:\n```json\n{"b": 2, "a": [1]}\n```', {"a": [1], "b": 2}),
    ],
)
def test_right(answer, expected):
    assert matches(answer, expected)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("17", 7),
        ("-7", 7),
        ("7.5", 7),
        ("1/7", 7),
        ("From 7 we get 8.", 7),
        ("The answer is 8, not 7.", 7),
        ("", 0),
        ("It is not Paris.", "Paris"),
        ("Lyon or Paris", "Paris"),
        ("Paris, or Lyon", "Paris"),
        ("A good guess is B.", "A"),
        ("I know", "now"),
        ("Yes. Wait, the answer is no.", "yes"),
        ("[2, 1]", [1, 2]),
        ("!", "."),
    ],
)
def test_wrong(answer, expected):
    assert not matches(answer, expected)


def test_wilson_intervals():
    assert wilson(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert wilson(0, 20) == (0, pytest.approx(0.1611, abs=1e-4))
    assert wilson(20, 20) == (pytest.approx(0.8389, abs=1e-4), 1)
