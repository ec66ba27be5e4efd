"""Real agents against a scripted model, with no way out. The model's own log says what is true."""

import hashlib
import json
import re

import pytest
from harness import TOOLS, installed
from island import Island

# The five users have one system prompt with a clock in it, ask the same questions, and do not name themselves.
LANGGRAPH = """
import concurrent.futures, datetime
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

@tool
def weather(city: str) -> str:
    "Tells the weather."
    return "Rain."

def talk(user):
    model = ChatOpenAI(model="m", streaming=True, stream_usage=True, default_headers={"X-Truth": user})
    model = model.bind_tools([weather])
    def think(state):
        return {"messages": [model.invoke([("system", f"It is {datetime.datetime.now()}."), *state["messages"]])]}
    graph = StateGraph(MessagesState).add_node("think", think).add_node("tools", ToolNode([weather]))
    graph.add_edge(START, "think").add_conditional_edges("think", tools_condition).add_edge("tools", "think")
    agent = graph.compile(checkpointer=InMemorySaver())
    for question in ["How is the weather?", "And now?", "And now?"]:
        agent.invoke({"messages": [("user", question)]}, {"configurable": {"thread_id": "1"}})

with concurrent.futures.ThreadPoolExecutor(5) as users:
    list(users.map(talk, "abcde"))
"""
CODEX_SETTINGS = """
model = "m"
model_provider = "scripted"
[model_providers.scripted]
name = "scripted"
base_url = "https://api.openai.com/v1"
env_key = "OPENAI_API_KEY"
env_http_headers = { "X-Truth" = "TASK" }
"""
CODEX = """
for TASK in first second; do
    export TASK
    "$0" exec --skip-git-repo-check --sandbox danger-full-access "Do the $TASK task" </dev/null &
done
wait
"""


@pytest.fixture
def island(tapstone):
    installed("agents")
    return Island(tapstone, "scripted_model.py")


def check_against(tapstone, truth):
    """Each sender has one conversation, in which each call follows that sender's last one."""
    rows = tapstone.objects("log", "--calls")
    by_body = {row["request_body"]: row for row in rows}
    assert len(by_body) == len(rows) == len(truth)
    first, last = {}, {}
    for call in truth:
        row = by_body["sha256:" + hashlib.sha256(call["body"].encode()).hexdigest()]
        assert row["conversation"] == first.setdefault(call["sender"], row["id"])
        assert (row["previous"], row["outcome"]) == (last.get(call["sender"]), "complete")
        last[call["sender"]] = row["id"]
    listed = {conversation["id"]: conversation for conversation in tapstone.objects("conversations")}
    assert len(listed) == len(first)
    for sender, conversation in first.items():
        declared = [
            sum(call[key] for call in truth if call["sender"] == sender) for key in ["input", "output", "cached"]
        ]
        assert [listed[conversation][f"{key}_tokens"] for key in ["input", "output", "cached_input"]] == declared
    stats = tapstone.json("stats")
    assert [stats["input_tokens"], stats["output_tokens"]] == [
        sum(call[key] for call in truth) for key in ["input", "output"]
    ]
    return list(listed.values())


def test_five_users_of_one_langgraph_agent(tapstone, island):
    _, truth = island.run("--", TOOLS / "langchain/bin/python", "-c", LANGGRAPH)
    senders = [call["sender"] for call in truth]
    assert len(senders) == 30 and senders != sorted(senders)
    for conversation in check_against(tapstone, truth):
        assert (conversation["question"], conversation["tools"]) == ("How is the weather?", {"weather": 3})


def test_two_sessions_of_codex(tapstone, island):
    (tapstone.path / "notes.txt").write_text("Some notes.\n")
    (tapstone.path / ".codex").mkdir()
    (tapstone.path / ".codex/config.toml").write_text(CODEX_SETTINGS)
    _, truth = island.run("--", "sh", "-c", CODEX, TOOLS / "codex/node_modules/.bin/codex")
    assert len(truth) == 8 and (tapstone.path / "result.txt").exists()
    listed = check_against(tapstone, truth)
    assert sorted(conversation["question"] for conversation in listed) == ["Do the first task", "Do the second task"]

    shown = tapstone("show", "--conversation", listed[0]["id"]).stdout
    activity = json.loads(tapstone("show", "--conversation", listed[0]["id"], "--json").stdout)["activity"]
    assert activity["commands"] == ["cat notes.txt", "ls missing-folder", "echo done > result.txt"]
    assert [failed["call"] for failed in activity["failed_tools"]] == ["exec_command ls missing-folder"]
    assert shown.count("Some notes.") == 1 and shown.count(listed[0]["question"]) == 2


def test_two_commands_find_the_costliest_turn_of_codex_and_its_cause(tapstone, island):
    (tapstone.path / "notes.txt").write_text("Some notes.\n")
    (tapstone.path / "forget-on").write_text("second task")
    (tapstone.path / ".codex").mkdir()
    (tapstone.path / ".codex/config.toml").write_text(CODEX_SETTINGS)
    island.run("--", "sh", "-c", CODEX, TOOLS / "codex/node_modules/.bin/codex")
    (tapstone.path / "prices.toml").write_text('[[price]]\nmodel = "*"\ninput = 1\ncached_input = 0.1\noutput = 1\n')
    (second,) = [it["id"] for it in tapstone.objects("conversations") if "second task" in it["question"]]
    shown = tapstone("show", second, "--conversation", "--config", "prices.toml").stdout
    costliest = re.search(r"costliest turn 3, (\w+), .* missed the cache", shown)
    print(shown[:3000], tapstone("show", "--context", "--conversation", "--config", "prices.toml").stdout)
    assert "cache-miss: The cache missed" in tapstone("show", costliest[1]).stdout
    assert len(tapstone.objects("log", "--warning", "cache-miss")) == 1
