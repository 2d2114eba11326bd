import pytest

from gearshift import Model
from gearshift.backend import Request, ToolSpec
from gearshift.prompts import prompt
from gearshift.types.messages import Message, ToolCall
from gearshift_adapters.models.local.prompted import with_prompted_tools


@pytest.mark.parametrize(
    ("turns", "offered"),
    [
        ("test:red edit:1 test:green", ["test", "edit"]),
        ("test:red edit:1 test:red", ["edit"]),
        ("test:red edit:1 test:red edit:2", ["test", "edit"]),
        ("test:red edit:1 test:red edit:1", []),
        ("test:red\n[9.0_s_left_until_the_deadline] test:red\n[took_0.2_s;_7.5_s_left_until_the_deadline]", ["edit"]),
    ],
)
def test_only_tools_that_go_in_circles_are_withheld(turns, offered):
    history = [Message("user", "Fix it.")]
    for number, turn in enumerate(turns.split(" ")):
        name, result = turn.replace("_", " ").split(":")
        call = ToolCall(str(number), name)
        history += [Message("assistant", calls=(call,)), Message("tool", result, call_id=call.id)]
    history.append(Message("notice", prompt("looping")))  # which is nothing new
    tools = [ToolSpec(name, "", {}) for name in ("test", "edit")]
    request = with_prompted_tools(Request(model=Model("local/smollm2-135m"), messages=history, tools=tools))
    assert [option["properties"]["tool"]["const"] for option in request.schema["anyOf"][:-1]] == offered


def test_only_an_answer_is_possible_once_time_is_nearly_up():
    history = [Message("user", "Fix it."), Message("notice", prompt("hurry", seconds="3.5", finish=prompt("finish")))]
    request = Request(model=Model("local/smollm2-135m"), messages=history, tools=[ToolSpec("edit", "", {})])
    assert [option["required"] for option in with_prompted_tools(request).schema["anyOf"]] == [["answer"]]
