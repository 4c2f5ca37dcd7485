// The catalog, and one agent.

import * as api from "./api.js";
import { composer } from "./composer.js";
import { badge, el, empty, facts, fill, link, problemLine, table } from "./dom.js";
import { json } from "./parts.js";
import { filters, showTasks } from "./tasks.js";

const tags = (skills) =>
  el("div.tags", {}, [...new Set(skills.flatMap((skill) => skill.tags))].map((tag) => el("span.tag", {}, tag)));

export function agentsView({ main, query, signal }) {
  const search = el("input", { type: "search", name: "q", placeholder: "Search names, skills and tags" });
  const [list, problem] = [el("div.tiles"), problemLine()];
  const show = ({ agents }) => fill(list, agents.length ? agents.map(tile) : empty("No agents were found."));
  const bar = filters("agents", query, [["Search", search]]);
  fill(main, el("div.heading", {}, el("h1", {}, "Agents"), bar), problem, list);
  return api.keepShowing(() => api.get("-/agents", { q: query.q }, signal), show, problem, signal);
}

function tile(agent) {
  return el(
    "a.panel.tile",
    { href: link("agents", agent.name) },
    el("div.row", {}, el("h2", {}, agent.title || agent.name), badge(agent.health)),
    el("code.muted", {}, agent.name),
    el("p", {}, agent.title ? agent.description : "It has not been reached yet, so its card is not known."),
    tags(agent.skills),
  );
}

export function agentView({ main, path: [name], session, signal }) {
  const [heading, about, recent, problem] = [el("div"), el("div.stack"), el("div"), problemLine()];
  const message = composer(`Message to ${name}`, async (text) => {
    const { task } = await api.send(name, text, {});
    location.hash = link("tasks", name, task.id);
  });
  const work = el("div.stack", {}, el("h2", {}, "New task"), message.form, el("h2", {}, "Recent tasks"), recent);
  fill(main, heading, problem, el("div.columns", {}, work, about));
  message.box.focus();

  const card = el("details.panel", { ontoggle: showCard }, el("summary", {}, "Agent card"), el("div"));
  async function showCard() {
    if (card.open) fill(card.lastChild, await api.card(name, signal).then(json, (error) => empty(error.message)));
  }

  async function load() {
    const { agents } = await api.get("-/agents", { q: name }, signal);
    const agent = agents.find((each) => each.name === name);
    if (!agent) throw new api.Refusal(404, `There is no agent named ${name} that you may use.`);
    return { ...agent, replicas: agent.replicas.map(({ busy, sends, failures, ...steady }) => steady) };
  }

  function show(agent) {
    const tryOut = (text) => {
      message.box.value = text;
      message.box.focus();
    };
    fill(
      heading,
      el("div.heading", {}, el("h1", {}, agent.title || name), badge(agent.health)),
      el("p.lead", {}, agent.description),
      facts([["Name", el("code", {}, name)], ["Version", agent.version], ["Card", el("code", {}, agent.cardUrl)]]),
    );
    fill(
      about,
      el("h2", {}, "Skills"),
      agent.skills.length ? agent.skills.map((each) => skill(each, tryOut)) : empty("None are listed."),
      agent.replicas.length > 0 && [el("h2", {}, "Endpoints"), replicas(agent.replicas)],
      card,
    );
  }

  return Promise.all([
    api.keepShowing(load, show, problem, signal),
    showTasks(recent, { agent: name }, { session, signal, brief: true }),
  ]);
}

function skill(each, tryOut) {
  const example = (text) => el("button.example", { type: "button", onclick: () => tryOut(text) }, text);
  const examples = (each.examples ?? []).map(example);
  return el("section.panel.tile", {}, el("h3", {}, each.name), el("p", {}, each.description), tags([each]), examples);
}

function replicas(all) {
  const row = ({ name, up, binding, version, problem, role, degraded }) => [
    el("code", {}, name),
    role,
    badge(degraded ? "degraded" : up ? "up" : "down"),
    problem || `${binding} ${version}`,
  ];
  return table(["Address", "Role", "Health", "Detail"], all.map(row));
}
