// How @a2a-js/sdk 1.x spells what agent.mjs and client.mjs need.
import * as sdk from '@a2a-js/sdk';
import { AgentEvent } from '@a2a-js/sdk/server';

const stateName = (state) => `TASK_STATE_${state.toUpperCase().replace('-', '_')}`;
const ids = ({ taskId, contextId }) => ({ taskId, contextId });

export const card = (common, interfaces) =>
  sdk.AgentCard.fromJSON({
    ...common,
    supportedInterfaces: interfaces.map(([protocolBinding, url]) => ({ protocolBinding, url, protocolVersion: '1.0' })),
  });

export const text = (value) => sdk.Part.fromJSON({ text: value });
export const data = (value) => sdk.Part.fromJSON({ data: value });
export const file = (base64) => sdk.Part.fromJSON({ raw: base64, mediaType: 'image/png' });
export const content = (part) => sdk.Part.toJSON(part);

export const task = ({ taskId, contextId, userMessage }) =>
  AgentEvent.task({
    ...sdk.Task.fromJSON({ id: taskId, contextId, status: { state: stateName('submitted') } }),
    history: [userMessage],
  });
export const resumed = (request) => AgentEvent.task(request.task);
export function status(request, state, said) {
  const message = said && { messageId: crypto.randomUUID(), role: 'ROLE_AGENT', parts: [{ text: said }] };
  const update = { ...ids(request), status: { state: stateName(state), message } };
  return AgentEvent.statusUpdate(sdk.TaskStatusUpdateEvent.fromJSON(update));
}
export const artifact = (request, artifactId, parts, append) =>
  AgentEvent.artifactUpdate({ ...ids(request), append, artifact: { ...sdk.Artifact.fromJSON({ artifactId }), parts } });

export function request(parts, fields, blocking) {
  const built = sdk.SendMessageRequest.fromJSON({
    message: { messageId: crypto.randomUUID(), role: 'ROLE_USER', ...fields },
    configuration: { returnImmediately: !blocking },
  });
  built.message.parts = parts;
  return built;
}
export const dump = (event) => (event.payload ? sdk.StreamResponse : event.status ? sdk.Task : sdk.Message).toJSON(event);
export const named = (id) => sdk.GetTaskRequest.fromJSON({ id });
