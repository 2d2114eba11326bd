from contextlib import asynccontextmanager

from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition


def tool_loop(url, tools, key="none"):
    model = ChatOpenAI(model="standard", base_url=url, api_key=key).bind_tools(tools)

    async def call_model(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    builder = StateGraph(MessagesState).add_node("model", call_model).add_node("tools", ToolNode(tools))
    builder.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return builder.compile()


@asynccontextmanager
async def connect(url, tools):
    graph = tool_loop(url, tools)

    async def ask(task, streamed):
        state = {"messages": [("user", task)]}
        if not streamed:
            return (await graph.ainvoke(state))["messages"][-1].content
        chunks = graph.astream(state, stream_mode="messages")
        return "".join([chunk.content async for chunk, source in chunks if source["langgraph_node"] == "model"])

    yield ask
