"""What /-/agents answers, and how it is searched."""

from typing import Literal

from msgspec import Struct

from bindings.remote.endpoint import EndpointStatus
from gateway.protocol.model import AgentSkill

Health = Literal["up", "degraded", "down"]


class Entry(Struct, frozen=True, kw_only=True, rename="camel"):
    """The fields that come from the agent's card are empty until the agent has been reached."""

    name: str
    health: Health
    card_url: str
    title: str = ""
    description: str = ""
    version: str = ""
    skills: list[AgentSkill] = []
    replicas: list[EndpointStatus] = []  # for operators only

    def matches(self, words: str, skill: str, tag: str) -> bool:
        """Case is ignored. A skill or a tag must match whole, and each word may be anywhere."""
        names = [name for each in self.skills for name in (each.id, each.name)]
        tags = [tag for each in self.skills for tag in each.tags]
        for wanted, among in ((skill, names), (tag, tags)):
            if wanted and wanted.casefold() not in map(str.casefold, among):
                return False
        about = [text for each in self.skills for text in (each.description, *each.examples)]
        text = "\n".join([self.name, self.title, self.description, *names, *tags, *about]).casefold()
        return all(word in text for word in set(words.casefold().split()))


class Catalog(Struct):
    agents: list[Entry]
