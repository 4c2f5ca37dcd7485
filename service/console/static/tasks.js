// The list of tasks.

import * as api from "./api.js";
import { badge, el, empty, fill, link, problemLine, stateName, table, time } from "./dom.js";

const STATES = "SUBMITTED WORKING INPUT_REQUIRED AUTH_REQUIRED COMPLETED FAILED CANCELED REJECTED".split(" ");
const BRIEF_ROWS = 10;

const address = (section, query) =>
  `${link(section)}?${new URLSearchParams(Object.entries(query).filter(([, value]) => value))}`;

export const tasksLink = (query) => address("tasks", query);

/** Controls whose values live in the page's address, so that a search can be bookmarked and gone back to. */
export function filters(section, query, controls) {
  const form = el("form.filters", { role: "search", onsubmit: apply, onchange: apply });
  for (const [label, control] of controls) {
    control.ariaLabel = label;
    control.value = query[control.name] ?? "";
    form.append(control);
    // Each change builds the form anew.
    if (control.name === document.activeElement?.name) queueMicrotask(() => control.focus());
  }
  function apply(event) {
    event.preventDefault();
    location.hash = address(section, Object.fromEntries([...new FormData(form)].map(([k, v]) => [k, v.trim()])));
  }
  return form;
}

function choice(name, anything, options) {
  const option = ([value, label]) => el("option", { value }, label);
  const none = Object.assign(el("option", {}, anything), { value: "" });
  return el("select", { name }, none, options.map(option));
}

export async function tasksView({ main, query, session, signal }) {
  const { agents } = await api.get("-/agents", {}, signal);
  const controls = [
    ["Agent", choice("agent", "All agents", agents.map(({ name }) => [name, name]))],
    ["State", choice("state", "All states", STATES.map((state) => [`TASK_STATE_${state}`, stateName(state)]))],
    session.operator && ["Caller", el("input", { type: "search", name: "caller", placeholder: "Caller" })],
    ["Task or context id", el("input", { type: "search", name: "id", placeholder: "Task or context id" })],
  ];
  const list = el("div");
  fill(main, el("div.heading", {}, el("h1", {}, "Tasks"), filters("tasks", query, controls.filter(Boolean))), list);
  await showTasks(list, query, { session, signal });
}

export function showTasks(node, query, { session, signal, brief = false }) {
  const problem = problemLine();
  const headings = ["Message", "State", !brief && "Agent", session.operator && "Caller", !brief && "Task", "Updated"];
  const row = (task) => [
    el("a.preview", { href: link("tasks", task.agent, task.id) }, task.preview.trim() || "(no preview)"),
    badge(stateName(task.state)),
    task.agent,
    task.caller,
    el("code.muted", { title: task.id }, task.id),
    time(task.updatedAt),
  ];

  function show({ tasks, more }) {
    const shown = brief ? tasks.slice(0, BRIEF_ROWS) : tasks;
    const last = shown.at(-1);
    const page = (label, before, beforeId) => el("a.button", { href: tasksLink({ ...query, before, beforeId }) }, label);
    const older = (more || shown.length < tasks.length) && page("Older", last.updatedAt, last.id);
    const pager = el("div.row.pager", {}, query.before && page("Newest"), older);
    fill(node, problem, last ? table(headings, shown.map(row)) : empty("No tasks were found."), pager);
  }

  fill(node, problem);
  return api.keepShowing(() => api.get("-/console/api/tasks", query, signal), show, problem, signal);
}
