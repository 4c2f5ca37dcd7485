// How @a2a-js/sdk 0.3 spells what agent.mjs and client.mjs need.
const ids = ({ taskId, contextId }) => ({ taskId, contextId });

export const card = (common, interfaces) => ({
  ...common,
  protocolVersion: '0.3.0',
  url: interfaces[0][1],
  additionalInterfaces: interfaces.map(([transport, url]) => ({ transport, url })),
});

export const text = (value) => ({ kind: 'text', text: value });
export const data = (value) => ({ kind: 'data', data: value });
export const file = (bytes) => ({ kind: 'file', file: { bytes, mimeType: 'application/octet-stream' } });
export const content = (part) => ({ text: part.text, data: part.data, raw: part.file?.bytes });
export const stateOf = (status) => status.state;

export const task = ({ taskId, contextId, userMessage }) => ({
  kind: 'task',
  id: taskId,
  contextId,
  status: { state: 'submitted' },
  history: [userMessage],
});
export const resumed = (request) => status(request, 'submitted');
export const status = (request, state) => ({
  kind: 'status-update',
  ...ids(request),
  status: { state },
  final: !['submitted', 'working'].includes(state),
});
export const artifact = (request, artifactId, parts, append) => ({
  kind: 'artifact-update',
  ...ids(request),
  append,
  artifact: { artifactId, parts },
});

export const request = (parts, fields, blocking) => ({
  message: { kind: 'message', messageId: crypto.randomUUID(), role: 'user', parts, ...fields },
  configuration: { blocking },
});
export const payload = (event) => event;
export const named = (id) => ({ id });
