"""Every client and agent that is compared, and which of them are paired."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

JSONRPC, REST, GRPC = BINDINGS = ("JSONRPC", "HTTP+JSON", "GRPC")
WELL_KNOWN = "/.well-known/agent-card.json"
AGENT_KEY = "a-key-that-the-go-and-java-agents-want"


@dataclass(frozen=True)
class Client:
    name: str
    title: str
    peer: str
    version: str
    bindings: tuple[str, ...] = (JSONRPC,)
    framework: bool = False
    """It shows a text that it has put together, where an SDK hands over tasks and events."""
    lacks: tuple[str, ...] = ()
    """Scenarios that it has no means for."""
    answers_questions: bool = True
    gateway_card: str = WELL_KNOWN


@dataclass(frozen=True)
class Agent:
    name: str
    title: str
    peer: str
    own_client: str
    """The client of the SDK that it is built on."""
    bindings: tuple[str, ...] = (JSONRPC,)
    arguments: tuple[str, ...] = ()
    path: str = ""
    """What follows the origin in the `url` that the gateway is given."""
    card_path: str = WELL_KNOWN
    settings: Mapping[str, object] = field(default_factory=dict, hash=False)
    """The gateway's settings besides `url` and `binding`. `{origin}` stands for the agent's."""
    lacks: tuple[str, ...] = ()
    """Scenarios that it cannot play even for its own client."""
    ignores_return_immediately: bool = False

    @property
    def wants_answers_as_data(self) -> bool:
        return self.peer in ("strands", "agentcore")


_TASKS = ("cancel", "restart", "crash")
_QUESTIONS = ("question", "streamed-question")
_CLIENTS = [
    Client("py1", "Python 1.x", "sdk", "1.0", BINDINGS),
    Client("py03", "Python 0.3", "sdk03", "0.3", BINDINGS),
    Client("js1", "JS 1.x", "js-1.0", "1.0", BINDINGS),
    Client("js03", "JS 0.3", "js-0.3", "0.3", BINDINGS),
    Client("go", "Go", "go", "1.0", BINDINGS),
    Client("java", "Java 0.3", "java", "0.3", BINDINGS),
    Client("plain", "No SDK", "plain", "1.0"),
    Client("adk", "ADK", "adk", "1.0", framework=True, lacks=_TASKS, gateway_card=f"/jsonrpc{WELL_KNOWN}"),
    Client("maf", "Agent Framework", "maf", "1.0", framework=True, lacks=_TASKS),
    Client(
        "strands", "Strands", "strands", "0.3", framework=True, lacks=(*_TASKS, "second-turn"), answers_questions=False
    ),
    Client("crewai", "CrewAI", "crewai", "0.3", framework=True, lacks=(*_TASKS, "file")),
    Client("mastra", "Mastra", "mastra", "0.3", framework=True, lacks=(*_TASKS, "second-turn", "file")),
]

_AUTHORIZED = {"headers": {"Authorization": f"Bearer {AGENT_KEY}"}}
_SESSION = {"session_header": "X-Amzn-Bedrock-AgentCore-Runtime-Session-Id"}
_ASSISTANT = "/a2a/fe096781-5601-53d2-b2f6-0d3403f7e9ca"  # LangGraph derives the id from the graph's name
_MAF_LACKS = ("second-turn", *_QUESTIONS, "file")
_AGENTS = [
    Agent("py1", "Python SDK 1.x", "sdk", "py1", BINDINGS),
    Agent("py03", "Python SDK 0.3", "sdk03", "py03", BINDINGS),
    Agent("js1", "JavaScript SDK 1.x", "js-1.0", "js1", BINDINGS),
    Agent("js03", "JavaScript SDK 0.3", "js-0.3", "js03", BINDINGS, settings={"raw_file_bytes": True}),
    Agent("go", "Go SDK", "go", "go", BINDINGS, settings=_AUTHORIZED),
    Agent("java", "Java SDK 0.3", "java", "java", BINDINGS, settings=_AUTHORIZED),
    Agent("adk", "Google ADK", "adk", "py1"),
    Agent("fasta2a", "fasta2a", "fasta2a", "plain", lacks=("stream", "streamed-question")),
    Agent("maf", "Agent Framework", "maf", "py1", lacks=_MAF_LACKS),
    Agent("maf_stream", "Agent Framework, `stream=True`", "maf", "py1", arguments=("stream",), lacks=_MAF_LACKS),
    Agent("strands", "Strands", "strands", "py03"),
    Agent("strands_compliant", "Strands, compliant streaming", "strands", "py03", arguments=("compliant",)),
    Agent("agentcore", "AgentCore", "agentcore", "py03", settings=_SESSION),
    Agent(
        "agentengine",
        "Agent Engine",
        "agentengine",
        "py1",
        (REST,),
        path="/a2a",
        card_path="/a2a/v1/card",
        settings={"card_url": "{origin}/a2a/v1/card"},
    ),
    Agent(
        "langgraph",
        "LangGraph",
        "langgraph",
        "plain",
        path=_ASSISTANT,
        card_path=_ASSISTANT + WELL_KNOWN,
        lacks=("file", "restart", "crash"),  # its GetTask has no artifacts
        ignores_return_immediately=True,
    ),
    Agent("crewai", "CrewAI", "crewai", "py03", lacks=("second-turn", *_QUESTIONS, "file", "cancel")),
    Agent(
        "mastra",
        "Mastra",
        "mastra",
        "js03",
        path="/api/a2a/scripted",
        card_path="/api/.well-known/scripted/agent-card.json",
        lacks=("second-turn", "file"),
    ),
]
CLIENTS = {client.name: client for client in _CLIENTS}
AGENTS = {agent.name: agent for agent in _AGENTS}


class Pair(NamedTuple):
    client: Client
    agent: Agent
    binding: str
    """The client's."""

    def __str__(self) -> str:
        return f"from_{self.client.name}-to_{self.agent.name}-{_short(self.binding)}"

    @property
    def agent_binding(self) -> str:
        """The client's, if the agent has it. `make test` crosses every binding with every other."""
        return self.binding if self.binding in self.agent.bindings else self.agent.bindings[0]

    @property
    def tenant(self) -> str:
        return f"{self.agent.name}-{_short(self.agent_binding)}"

    @property
    def own(self) -> "Pair":
        """The agent with its own client."""
        return Pair(CLIENTS[self.agent.own_client], self.agent, self.agent_binding)


def _short(binding: str) -> str:
    return "rest" if binding == REST else binding.lower()


PAIRS = [Pair(client, agent, binding) for agent in _AGENTS for client in _CLIENTS for binding in client.bindings]
