// Calls to the gateway. Addresses are relative to this page, so a proxy may add a prefix.

const ROOT = new URL("../", location.href);
const CREDENTIAL = "a2a-gateway.credential";
const REFRESH_MS = 4000;

/** Kept for this tab only. It is sent in a header and never in a cookie, so no other site can make use of it. */
export const credential = {
  get: () => sessionStorage.getItem(CREDENTIAL),
  set: (value) => sessionStorage.setItem(CREDENTIAL, value),
  clear: () => sessionStorage.removeItem(CREDENTIAL),
};

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

const isPassing = (error) => !(error instanceof Refusal) || error.status === 429 || error.status >= 500;

/** Keeps the digits of a number that a double would change, where the browser can. */
function parse(text) {
  const exact = (_, value, context) =>
    typeof value === "number" && context && String(value) !== context.source ? JSON.rawJSON(context.source) : value;
  return JSON.parse(text, JSON.rawJSON && exact);
}

async function request(path, { headers = {}, ...options }) {
  if (credential.get()) headers.authorization = `Bearer ${credential.get()}`;
  headers["a2a-version"] = "1.0";
  const response = await fetch(new URL(path, ROOT), { headers, cache: "no-store", ...options }).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The gateway cannot be reached");
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw new Refusal(response.status, body?.error?.message ?? `The gateway answered HTTP ${response.status}`);
}

export async function get(path, query = {}, signal = null) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  return parse(await (await request(`${path}?${search}`, { signal })).text());
}

async function post(path, body) {
  const headers = { "content-type": "application/json" };
  return parse(await (await request(path, { method: "POST", headers, body: JSON.stringify(body) })).text());
}

const agentPath = (agent) => `./${encodeURIComponent(agent)}`;
const taskPath = (agent, id) => `${agentPath(agent)}/tasks/${encodeURIComponent(id)}`;

export const card = (agent, signal) => get(`${agentPath(agent)}/.well-known/agent-card.json`, {}, signal);

export const cancel = (agent, id) => post(`${taskPath(agent, id)}:cancel`, {});

export function send(agent, text, ids) {
  // crypto.randomUUID needs HTTPS or loopback.
  const messageId = crypto.getRandomValues(new Uint32Array(4)).join("-");
  const message = { messageId, role: "ROLE_USER", parts: [{ text }], ...ids };
  return post(`${agentPath(agent)}/message:send`, { message, configuration: { returnImmediately: true } });
}

/** Batches of the events after number `after`, from the task's stream. EventSource could not send the credential. */
export async function* subscribe(agent, id, after, signal, connected) {
  const headers = { "last-event-id": String(after) };
  const response = await request(`${taskPath(agent, id)}:subscribe`, { method: "POST", headers, signal });
  connected();
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let read, partial = ""; !(read = await reader.read()).done; ) {
    const lines = read.value.split("\n");
    lines[0] = partial + lines[0];
    partial = lines.pop();
    const events = lines.filter((line) => line.startsWith("data:")).map((line) => parse(line.slice(5)));
    const error = events.at(-1)?.error;
    yield error ? events.slice(0, -1) : events;
    if (error) throw new Refusal(error.code, error.message);
  }
}

/** The same for another caller's task, which only an operator's query can read. */
export async function* inspect(agent, id, after, signal, connected) {
  for (;;) {
    const page = await get("-/console/api/events", { agent, task: id, after }, signal);
    connected();
    after += page.events.length;
    yield page.events;
    if (after >= page.last) await pause(1000, signal);
  }
}

export async function pause(milliseconds, signal) {
  await new Promise((resolve) => setTimeout(resolve, milliseconds));
  signal.throwIfAborted();
}

/** Calls `work` until it returns true. A failure that may pass is put in `problem`, and tried again. */
export async function repeat(work, problem, signal, milliseconds = REFRESH_MS) {
  for (;;) {
    try {
      const done = await work();
      problem.textContent = "";
      if (done) return;
    } catch (error) {
      if (signal.aborted || !isPassing(error)) throw error;
      problem.textContent = `Trying again: ${error.message}`;
    }
    do await pause(milliseconds, signal);
    while (document.hidden);
  }
}

/** Keeps a view up to date, and leaves it alone, with its focus and selection, while nothing has changed. */
export function keepShowing(load, show, problem, signal) {
  let shown;
  const refresh = async () => {
    const value = await load();
    if (shown !== (shown = JSON.stringify(value))) show(value);
  };
  return repeat(refresh, problem, signal);
}
