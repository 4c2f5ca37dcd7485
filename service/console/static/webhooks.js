// Webhooks whose last delivery failed.

import * as api from "./api.js";
import { el, empty, fill, link, problemLine, table, time } from "./dom.js";

const HEADINGS = ["Task", "Agent", "Caller", "Config", "Last error", "Attempts", "Owed", "Failing since", "Next attempt"];

const row = (failure) => [
  el("a", { href: link("tasks", failure.tenant, failure.task_id) }, el("code", {}, failure.task_id)),
  failure.tenant,
  failure.caller,
  el("code", {}, failure.config_id),
  failure.error,
  String(failure.attempts),
  String(failure.pending),
  time(failure.failing_since),
  failure.pending > 0 ? time(failure.next_attempt) : "none",
];

export function webhooksView({ main, signal }) {
  const [list, problem] = [el("div"), problemLine()];
  const show = ({ failures }) =>
    fill(list, failures.length ? table(HEADINGS, failures.map(row)) : empty("No webhook is failing."));
  fill(main, el("div.heading", {}, el("h1", {}, "Failing webhooks")), problem, list);
  return api.keepShowing(() => api.get("-/console/api/webhooks", {}, signal), show, problem, signal);
}
