"""Whatever has been released can still be imported and called as it was."""

import json
from pathlib import Path

from tests.compatibility.public_api import describe

import gearshift
from gearshift import errors

RELEASED = json.loads(Path(__file__).with_name("public-api.json").read_text())


def positional(signature):
    return [each for each in signature if "POSITIONAL" in each]


def test_every_released_name_and_argument_stands():
    today = describe()

    assert not RELEASED.keys() - today.keys()
    for name, released in RELEASED.items():
        assert not set(released) - set(today[name]), name
        assert positional(today[name])[: len(positional(released))] == positional(released), name
        assert all("=" in each or "VAR_" in each for each in set(today[name]) - set(released)), name


def test_errors_are_also_in_the_module_that_the_manual_shows():
    assert errors.ModelError is gearshift.ModelError
