"""Strategies that generate types together with values of them."""

import datetime
import enum
from decimal import Decimal
from typing import Literal

from hypothesis import strategies as st
from pydantic import ConfigDict, create_model


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


TEXT = st.lists(st.sampled_from(["a", " ", "```", "\n", "{", "}", '"', "\\", "[1]", "é", "😀"]), max_size=5).map(
    "".join
)
LEAVES = {
    int: st.integers(),
    bool: st.booleans(),
    float: st.floats(allow_nan=False, allow_infinity=False),
    Decimal: st.decimals(allow_nan=False, allow_infinity=False, min_value=-(10**9), max_value=10**9, places=20),
    datetime.date: st.dates(),
    Size: st.sampled_from(Size),
    Literal["a", "1"]: st.sampled_from(["a", "1"]),
    str: TEXT,
}


@st.composite
def types(draw, depth=2):
    """A type, and a strategy for its values."""
    form = draw(st.sampled_from(["leaf", "list", "dict", "tuple", "optional", "model", "model"] if depth else ["leaf"]))
    if form == "leaf":
        return draw(st.sampled_from(list(LEAVES.items())))
    (kind, values), (other, others) = draw(types(depth - 1)), draw(types(depth - 1))
    if form == "model":
        fields = {"first": (kind, draw(values)), "second": (other, draw(others) if draw(st.booleans()) else ...)}
        model = create_model("Item", __config__=ConfigDict(strict=draw(st.booleans())), **fields)
        return model, st.builds(model, first=values, second=others)
    return {
        "list": (list[kind], st.lists(values, max_size=2)),
        "dict": (dict[str, kind], st.dictionaries(TEXT, values, max_size=2)),
        "tuple": (tuple[kind, other], st.tuples(values, others)),
        "optional": (kind | None, st.none() | values),
    }[form]


@st.composite
def typed_values(draw):
    kind, values = draw(types().filter(lambda each: each[0] is not str))
    return kind, draw(values)
