"""A LangGraph graph under `langgraph dev`: `langgraph_agent.py PORT`."""

import json
import os
import sys
import tempfile
from pathlib import Path

from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import interrupt


@tool
def choose(question: str) -> str:
    """Ask the user."""
    return interrupt(question)


model = ChatOpenAI(model="scripted").bind_tools([choose])


async def answer(state: MessagesState):
    return {"messages": [await model.ainvoke(state["messages"])]}


builder = StateGraph(MessagesState).add_node(answer).add_node("tools", ToolNode([choose]))
graph = builder.add_edge(START, "answer").add_conditional_edges("answer", tools_condition).add_edge("tools", "answer")
graph = graph.compile()

if __name__ == "__main__":
    os.chdir(tempfile.mkdtemp())  # the server keeps its threads in its working directory
    Path("langgraph.json").write_text(json.dumps({"dependencies": ["."], "graphs": {"agent": f"{__file__}:graph"}}))
    options = "--no-browser --no-reload --server-log-level WARNING --n-jobs-per-worker 100"
    os.execl(Path(sys.executable).with_name("langgraph"), "langgraph", "dev", *options.split(), "--port", sys.argv[1])
