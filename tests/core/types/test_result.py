"""Saving and loading results, and the package's public names."""

import pickle
from pathlib import Path

import pytest
from pydantic import BaseModel, ValidationError
from tests.support import agent_of, assert_valid_history, nap

import gearshift
from gearshift import Cascade, ConfigError, Image, ModelError, Result, events, testing
from gearshift.testing import Call, ScriptedBackend

SAMPLE = Path(__file__).parent / "samples" / "result-v1.json"


class Sum(BaseModel):
    total: int


async def eventful_result():
    fast, standard = ScriptedBackend(Sum(total=5)), ScriptedBackend(Call("nap", seconds=0), Sum(total=4))
    return await agent_of(standard, fast=fast, tools=[nap]).run(
        ["2+2", Image.from_bytes(b"GIF89a")],
        output=Sum,
        route=Cascade("fast", "standard"),
        check=lambda answer: answer.total == 4,
    )


async def test_a_result_survives_json():
    result = await eventful_result()
    loaded = Result[Sum].model_validate_json(result.model_dump_json())
    assert loaded.model_dump_json() == result.model_dump_json()
    for name in ("output", "messages", "effects", "timing", "cost", "trace"):
        assert getattr(loaded, name) == getattr(result, name)
    assert loaded.steps[0].decision == result.steps[0].decision


async def test_a_result_survives_pickling_without_its_orchestrator():
    result = await eventful_result()
    loaded = pickle.loads(pickle.dumps(result))
    assert loaded == result
    with pytest.raises(ConfigError, match=r"agent\.feedback"):
        loaded.feedback(correct=True)


def test_an_error_survives_pickling():
    loaded = pickle.loads(pickle.dumps(ModelError("slow down", fault="rate_limit", retry_after=2)))
    assert (str(loaded), loaded.fault, loaded.retry_after) == ("slow down", "rate_limit", 2)


def test_version_1_still_loads():
    result = Result[Sum].model_validate_json(SAMPLE.read_text())
    assert (result.status, result.output, result.cost.calls) == ("ok", Sum(total=4), 3)
    assert result.steps[0].decision.route == Cascade("fast", "standard")
    assert_valid_history(result.messages)


def test_an_unknown_version_is_refused():
    with pytest.raises(ValidationError, match="version"):
        Result[Sum].model_validate_json(SAMPLE.read_text().replace('"version": 1', '"version": 99'))


def test_all_lists_exactly_the_public_names():
    public = {name for name, value in vars(gearshift).items() if name[0] != "_" and type(value) is not type(gearshift)}
    assert set(gearshift.__all__) == public


@pytest.mark.parametrize("module", [gearshift, events, testing])
def test_every_exported_name_exists_once(module):
    assert len(module.__all__) == len(set(module.__all__))
    assert all(hasattr(module, name) for name in module.__all__)


def test_errors_form_one_tree():
    errors = [getattr(gearshift, name) for name in gearshift.__all__ if name.endswith("Error")]
    assert len(errors) > 1
    assert all(issubclass(error, gearshift.GearshiftError) for error in errors)
