// One task, live.

import * as api from "./api.js";
import { composer } from "./composer.js";
import { badge, el, facts, fill, link, problemLine } from "./dom.js";
import { TaskRecord } from "./record.js";
import { tasksLink } from "./tasks.js";

const ENDED = ["completed", "failed", "canceled", "rejected"];
const ASKING = ["input-required", "auth-required"];
const RECONNECT_MS = 1000;

export async function taskView({ main, path: [agent, id], session, signal }) {
  const { tasks } = await api.get("-/console/api/tasks", { agent, id }, signal);
  const task = tasks.find((each) => each.id === id);
  if (!task) throw new api.Refusal(404, `Task ${id} was not found.`);

  const mine = task.caller === session.caller;
  const record = new TaskRecord(agent, mine ? "You" : task.caller);
  const [state, connection, problem] = [el("span", { role: "status" }), problemLine(), problemLine()];
  const cancel = el("button.danger", { type: "button", hidden: true, onclick: cancelTask }, "Cancel task");
  const reply = composer("Message", sendReply);
  reply.form.hidden = true;

  async function cancelTask() {
    cancel.disabled = true;
    problem.textContent = await api.cancel(agent, id).then(() => "", (error) => error.message);
    cancel.disabled = false;
  }

  async function sendReply(text) {
    const ids = ENDED.includes(record.state) ? { contextId: task.contextId } : { taskId: id };
    location.hash = link("tasks", agent, (await api.send(agent, text, ids)).task.id);
  }

  function showState() {
    const [ended, asking] = [ENDED.includes(record.state), ASKING.includes(record.state)];
    fill(state, badge(record.state));
    cancel.hidden = !mine || ended;
    reply.form.hidden = !mine || !(ended || asking);
    reply.relabel(asking ? "Your answer" : "Go on with this conversation in a new task");
    if (asking) reply.box.focus({ preventScroll: true });
  }

  async function follow() {
    const connected = () => (connection.textContent = "");
    for await (const events of (mine ? api.subscribe : api.inspect)(agent, id, record.seen, signal, connected)) {
      const before = record.state;
      for (const event of events) record.add(event);
      if (record.state !== before) showState();
      if (ENDED.includes(record.state)) return true;
    }
  }

  fill(
    main,
    el("div.heading", {}, el("h1", {}, "Task"), state, mine ? cancel : el("span.muted.aside", {}, "Read-only")),
    facts([
      ["Agent", el("a", { href: link("agents", agent) }, agent)],
      ["Caller", task.caller],
      ["Id", el("code", {}, id)],
      ["Context", el("a", { href: tasksLink({ agent, id: task.contextId }) }, el("code", {}, task.contextId))],
    ]),
    connection,
    problem,
    el(
      "div.columns",
      {},
      el("div.stack", {}, el("h2", {}, "Timeline"), el("div.panel", {}, record.timeline), reply.form),
      el("section.stack", { "aria-label": "Artifacts" }, el("h2", {}, "Artifacts"), record.artifacts),
    ),
  );
  await api.repeat(follow, connection, signal, RECONNECT_MS);
}
