// Signing in, and choosing the view that the address names.

import { agentsView, agentView } from "./agents.js";
import * as api from "./api.js";
import { el, fill, link, problemLine } from "./dom.js";
import { taskView } from "./task.js";
import { tasksView } from "./tasks.js";
import { webhooksView } from "./webhooks.js";

// A section's views are listed by how many further segments their address has.
const SECTIONS = [
  { name: "agents", label: "Agents", views: [agentsView, agentView] },
  { name: "tasks", label: "Tasks", views: [tasksView, null, taskView] },
  { name: "webhooks", label: "Webhooks", views: [webhooksView], forOperators: true },
];

const [main, nav, account] = ["main", "nav", ".account"].map((selector) => document.querySelector(selector));
let session = null;
let current = new AbortController();

async function show() {
  current.abort();
  const { signal } = (current = new AbortController());
  try {
    const address = new URL(location.hash.slice(1) || "/agents", location.origin);
    const [name, ...path] = address.pathname.split("/").filter(Boolean).map(decodeURIComponent);
    session ??= await api.get("-/console/api/session", {}, signal);
    const section = SECTIONS.find((each) => each.name === name);
    showBar(section);
    const view = section?.views[path.length];
    if (!view) throw new Error("There is no such page.");
    document.title = `${path.at(-1) ?? section.label} · a2a-gateway`;
    await view({ main, path, query: Object.fromEntries(address.searchParams), session, signal });
  } catch (error) {
    if (signal.aborted) return;
    current.abort();
    if (error.status === 401) showSignIn(api.credential.get() ? error.message : "");
    else fill(main, fill(problemLine(), error.message), el("button", { type: "button", onclick: show }, "Try again"));
  }
}

function showBar(active) {
  const tab = (each) => el("a", { href: link(each.name), "aria-current": each === active && "page" }, each.label);
  fill(nav, SECTIONS.filter((each) => session.operator || !each.forOperators).map(tab));
  fill(
    account,
    el("span", {}, session.caller),
    session.operator && el("span.tag", {}, "operator"),
    api.credential.get() && el("button", { type: "button", onclick: () => showSignIn("") }, "Sign out"),
  );
}

function showSignIn(reason) {
  current.abort();
  api.credential.clear();
  session = null;
  const box = el("input", { type: "password", required: true, pattern: " *[!-~]+ *", autocomplete: "off" });
  function onsubmit(event) {
    event.preventDefault();
    api.credential.set(box.value.trim());
    show();
  }
  fill(nav);
  fill(account);
  fill(
    main,
    el(
      "form.panel.stack.sign-in",
      { onsubmit },
      el("h1", {}, "Sign in"),
      el("p.muted", {}, "You will see what this caller sees. The credential is kept in this tab until you close it."),
      el("label.stack", {}, "API key or access token", box),
      fill(problemLine(), reason),
      el("button.primary", {}, "Sign in"),
    ),
  );
  box.focus();
}

addEventListener("hashchange", show);
show();
