"""What mypy must infer for the support service. `make lint` checks it, and it is never run."""

from typing import assert_type

from support_service.app import Reply, User, agent, refund

from gearshift import Context, Model


async def outputs() -> None:
    assert_type((await agent.run("Hello.")).output, str | None)
    assert_type((await agent.run("Hello.", output=Reply)).output, Reply | None)
    assert_type((await agent.run("Hello.", output=list[Reply])).output, list[Reply] | None)
    assert_type((await agent.resume("run", {"call": True}, output=Reply)).output, Reply | None)
    async with agent.stream("Hello.", output=Reply) as run:
        assert_type([event.to_json() async for event in run], list[str])
    assert_type(run.result.output, Reply | None)
    async with agent.map(["Hello."], output=Reply, concurrency=2) as results:
        assert_type([result.output async for result in results], list[Reply | None])


def key(context: Context[User]) -> str:
    assert_type(context.deps, User)
    assert_type(refund(1, 500, context), str)
    refund(1, "five dollars", context)  # type: ignore[arg-type]
    return context.deps.name


Model("openai/gpt-6-luna", api_key=key)
