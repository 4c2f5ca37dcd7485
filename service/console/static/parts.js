// The parts of a message or an artifact.

import { count, el } from "./dom.js";

/** Adds parts to `node`. Text runs together, as it does when it is streamed. */
export function appendParts(node, parts) {
  for (const part of parts) {
    if (part.text !== undefined) {
      if (!node.lastChild?.classList.contains("text")) node.append(el("div.text"));
      node.lastChild.append(part.text);
    } else {
      node.append("data" in part ? json(part.data) : file(part));
    }
  }
  return node;
}

export const json = (value) => el("pre", {}, JSON.stringify(value, null, 2));

function file(part) {
  const name = part.filename || part.url || "file";
  if (part.url) {
    const web = /^https?:\/\//i.test(part.url);
    const label = web ? el("a", { href: part.url, target: "_blank", rel: "noreferrer" }, name) : name;
    return el("p.file", {}, label, el("span.muted", {}, part.filename ? part.url : part.mediaType));
  }
  const content = atob(part.raw ?? "");
  const about = [part.mediaType, count(content.length, "byte")].filter(Boolean).join(", ");
  const button = el("button.plain", { type: "button", onclick: () => download(name, content) }, name);
  return el("p.file", {}, button, el("span.muted", {}, about));
}

/** Never under the agent's media type: a blob has this page's origin, and HTML in it would run here. */
function download(name, content) {
  const bytes = Uint8Array.from(content, (character) => character.charCodeAt(0));
  const href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  el("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}
