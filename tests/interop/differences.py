"""The differences that remain. They are strict: one that goes away fails its tests until it is removed here."""

import re

_QUESTIONS = "(streamed-)?question"
_ERRORS = "(streamed-)?error"
_STRANDS = "(strands|strands_compliant|agentcore)"

_STUCK = "Now and then Java's client waits for ever on a very short stream. The cause is not known"
RACES = {_STUCK}
"""These depend on timing, so they alone may also pass."""

# Each reason, with regular expressions for the ids of the tests that it explains: CLIENT AGENT BINDING SCENARIO.
KNOWN: dict[str, list[str]] = {
    "When its executor raises, a Python 0.3 agent cuts its stream. The client gets a task that stays `working`": [
        r"(?!crewai)\w+ py03 (jsonrpc|rest) error",
        r"(?!adk)\w+ py03 (jsonrpc|rest) streamed-error",
    ],
    _STUCK: [rf"java ({_STRANDS}|maf|maf_stream|crewai) jsonrpc streamed-question"],
    "The agent names no task until it is done. `crash` fails the task, and at CrewAI `cancel` has to wait": [
        r"\w+ (langgraph|crewai) \w+ crash",
        r"\w+ crewai \w+ cancel",
    ],
    "LangGraph's stream says less of an error than its plain reply, and a waiting client gets the stream's words": [
        r"\w+ langgraph \w+ error",
    ],
    "CrewAI's client prints what the agent said last before its artifacts: a question, or the answer again": [
        r"crewai (py1|js1|js03|go|fasta2a|agentengine|mastra|langgraph) jsonrpc question",
        rf"crewai adk jsonrpc (blocking|stream|second-turn|{_QUESTIONS})",
    ],
    "CrewAI's client shows the question again when its answer is refused, and not the refusal": [
        rf"crewai {_STRANDS} jsonrpc question",
    ],
    "An agent's error becomes a failed task, which this client shows as ordinary text, or without its cause": [
        r"maf (py1|java|mastra|fasta2a) jsonrpc error",
        r"maf (py1|go|java|fasta2a|agentengine|langgraph) jsonrpc streamed-error",
        r"crewai py1 jsonrpc error",
        r"mastra (py1|js1|java|adk|maf|maf_stream) jsonrpc streamed-error",
    ],
    "The client does not read where the agent puts its answer or question: the history, a status or a data part": [
        rf"(strands|mastra) maf jsonrpc (blocking|stream|file|{_QUESTIONS})",
        rf"strands (adk|langgraph) jsonrpc {_QUESTIONS}",
        r"mastra fasta2a jsonrpc streamed-question",
        r"py03 maf (rest|grpc) (stream|streamed-question)",
    ],
    "Directly, this client shows a second question twice": [r"maf js1 jsonrpc streamed-question"],
    "Except over JSON-RPC, Java's client fails on `null` or `{}` in a payload; over HTTP+JSON, on a part's metadata": [
        rf"java (adk|maf_stream) (rest|grpc) (?!{_ERRORS}).+",
        rf"java mastra (rest|grpc) {_QUESTIONS}",
        rf"java js1 rest {_ERRORS}",
    ],
    "Over HTTP+JSON, the client does not show the text of an error": [
        rf"py03 {_STRANDS} rest {_QUESTIONS}",
        rf"java {_STRANDS} rest streamed-question",
        rf"py03 crewai rest {_ERRORS}",
        r"java crewai rest streamed-error",
    ],
}


def reason_for(case: object) -> str | None:
    words = re.sub(r"from_(\w+)-to_(\w+)-(\w+)-", r"\1 \2 \3 ", str(case))
    return next((reason for reason, ids in KNOWN.items() if any(re.fullmatch(id, words) for id in ids)), None)
