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
export const file = (bytes) => ({ kind: 'file', file: { bytes, mimeType: 'image/png' } });
export const content = (part) => ({ text: part.text, data: part.data, raw: part.file?.bytes });

export const task = ({ taskId, contextId, userMessage }) => ({
  kind: 'task',
  id: taskId,
  contextId,
  status: { state: 'submitted' },
  history: [userMessage],
});
export const resumed = (request) => status(request, 'submitted');
export const status = (request, state, said) => ({
  kind: 'status-update',
  ...ids(request),
  status: {
    state,
    message: said && { kind: 'message', messageId: crypto.randomUUID(), role: 'agent', parts: [text(said)] },
  },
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
// Over HTTP+JSON and gRPC this SDK drops `append`, so its users can only take each chunk as one more.
export const dump = (event) => (event.artifact ? { append: true, ...event } : event);
export const named = (id) => ({ id });
