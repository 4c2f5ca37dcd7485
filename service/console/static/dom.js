// Building the page. A string only ever becomes a text node or an attribute's value, never markup.

/** `el("a.button", {href, onclick}, "text", child)`. Children that are false, null or "" are left out. */
export function el(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value) node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, ...children);
}

export function fill(node, ...children) {
  node.replaceChildren();
  for (const child of children.flat(2)) if (child) node.append(child);
  return node;
}

export const link = (...path) => `#/${path.map(encodeURIComponent).join("/")}`;

export const stateName = (state) => state.replace("TASK_STATE_", "").toLowerCase().replace("_", "-");

export const badge = (name) => el("span.badge", { "data-kind": name }, name);

export const empty = (text) => el("p.empty", {}, text);

export const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;

export function time(iso) {
  if (!iso) return null;
  const date = new Date(iso);
  const today = date.toDateString() === new Date().toDateString();
  const text = date.toLocaleString([], { dateStyle: today ? undefined : "medium", timeStyle: "medium", hour12: false });
  return el("time", { datetime: iso, title: iso }, text);
}

export function table(headings, rows) {
  const head = el("tr", {}, headings.filter(Boolean).map((heading) => el("th", { scope: "col" }, heading)));
  const body = rows.map((cells) => el("tr", {}, cells.flatMap((cell, at) => (headings[at] ? el("td", {}, cell) : []))));
  return el("div.panel.scrolls", {}, el("table", {}, el("thead", {}, head), el("tbody", {}, body)));
}

export function facts(pairs) {
  const known = pairs.filter(([, value]) => value);
  return el("dl.facts", {}, known.map(([name, value]) => el("div", {}, el("dt", {}, name), el("dd", {}, value))));
}

/** A place for an error's text, hidden while it is empty. */
export const problemLine = () => el("p.problem", { role: "alert" });
