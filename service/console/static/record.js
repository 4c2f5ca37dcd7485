// A task's timeline and artifacts, built up one event at a time.

import { badge, count, el, empty, stateName, time } from "./dom.js";
import { appendParts } from "./parts.js";

const MOST_ROWS = 1000;

export class TaskRecord {
  timeline = el("ol.timeline", { "aria-label": "Timeline", "aria-live": "polite" });
  artifacts = el("div.stack", {}, empty("None so far."));
  state = "";
  seen = 0; // events are numbered from 1 without gaps, so this is also the last one's number

  #panels = new Map();
  #run = null; // the last row, if it counts the chunks of an artifact
  #dropped = 0;

  constructor(agent, caller) {
    this.speakers = { ROLE_AGENT: agent, ROLE_USER: caller };
  }

  add({ task, statusUpdate, artifactUpdate }) {
    this.seen += 1;
    if (task) {
      for (const message of task.history ?? []) this.#row(this.#bubble(message), task.status.timestamp);
      for (const artifact of task.artifacts ?? []) this.#artifact(artifact, false);
    }
    if (task || statusUpdate) this.#status((task ?? statusUpdate).status);
    if (artifactUpdate) this.#artifact(artifactUpdate.artifact, artifactUpdate.append);
  }

  #status({ state, message, timestamp }) {
    const changed = this.state !== (this.state = stateName(state));
    const fromCaller = message?.role === "ROLE_USER";
    if (fromCaller) this.#row(this.#bubble(message), timestamp);
    const said = message && !fromCaller && this.#bubble(message);
    if (changed || said) this.#row([changed && badge(this.state), said], timestamp);
  }

  #bubble({ role, parts }) {
    const speaker = el("div.speaker", {}, this.speakers[role]);
    return el("div.bubble", { "data-role": role }, speaker, appendParts(el("div"), parts));
  }

  #artifact({ artifactId, name, parts }, append) {
    let panel = this.#panels.get(artifactId);
    const verb = panel && !append ? "replaced" : "";
    if (!panel) {
      if (!this.#panels.size) this.artifacts.replaceChildren();
      panel = el("section.panel.artifact", {}, el("h3", {}, artifactId), el("div"));
      this.#panels.set(artifactId, this.artifacts.appendChild(panel));
    }
    const [title, body] = panel.children;
    if (name) title.textContent = name;
    if (!append) body.replaceChildren();
    appendParts(body, parts);

    if (this.#run?.artifactId !== artifactId || verb) {
      const tally = el("span");
      this.#row(el("span.muted", {}, "Artifact ", el("strong", {}, title.textContent), verb && ` ${verb}`, tally));
      this.#run = { artifactId, tally, chunks: 0 };
    }
    if (++this.#run.chunks > 1) this.#run.tally.textContent = `, ${count(this.#run.chunks, "chunk")}`;
  }

  #row(content, timestamp) {
    this.#run = null;
    this.timeline.append(el("li", {}, el("div.entry", {}, content), time(timestamp)));
    if (this.timeline.childElementCount > MOST_ROWS) {
      // The opening message stays, and the row after it accounts for those that go.
      const [, note, oldest] = [0, 1, 2].map((at) => this.timeline.children[at]);
      oldest.remove();
      this.#dropped += 1;
      note.replaceChildren(el("span.muted", {}, `${this.#dropped + 1} earlier rows are not shown`));
    }
  }
}
