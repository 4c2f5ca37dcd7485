// A client on @a2a-js/sdk that prints what it saw, as JSON: node client.mjs VERSION URL BINDING KEY
import { ClientFactory, JsonRpcTransportFactory, RestTransportFactory } from '@a2a-js/sdk/client';
import { GrpcTransportFactory } from '@a2a-js/sdk/client/grpc';

const [version, url, binding, key] = process.argv.slice(2);
const shapes = await import(`./shapes-${version}.mjs`);
const Transport = { JSONRPC: JsonRpcTransportFactory, 'HTTP+JSON': RestTransportFactory, GRPC: GrpcTransportFactory };
const client = await new ClientFactory({ transports: [new Transport[binding]()] }).createFromUrl(url);
const options = { serviceParameters: { Authorization: `Bearer ${key}` } };

const say = (text, fields = {}, blocking = true) => shapes.request([shapes.text(text)], fields, blocking);
const textOf = (artifacts) =>
  artifacts.flatMap((artifact) => artifact.parts.map((part) => shapes.content(part).text ?? '')).join('');
const summary = (task) => [shapes.stateOf(task.status), textOf(task.artifacts ?? [])];

// The task as the events of a stream leave it.
async function follow(events, task = {}) {
  for await (const event of events) {
    const { artifact, status, id, contextId, artifacts } = shapes.payload(event);
    if (id) task = { id, contextId, artifacts };
    if (status) task.status = status;
    if (artifact) task.artifacts = [...(task.artifacts ?? []), artifact];
  }
  return task;
}

const seen = {};
const parts = [shapes.text('héllo'), shapes.data({ n: 5 }), shapes.file('AP8Q/g==')];
const echoed = await client.sendMessage(shapes.request(parts, {}, true), options);
const [, data, file] = echoed.artifacts[0].parts.map(shapes.content);
Object.assign(seen, { send: summary(echoed), data: data.data, file: file.raw });
seen.get = summary(await client.getTask(shapes.named(echoed.id), options));
seen.stream = summary(await follow(client.sendMessageStream(say('chunks 3'), options)));
const asked = await follow(client.sendMessageStream(say('ask'), options));
seen.ask = summary(asked);
const answer = say('this one', { taskId: asked.id, contextId: asked.contextId });
seen.answer = summary(await follow(client.sendMessageStream(answer, options)));
const { id } = await client.sendMessage(say('wait', {}, false), options);
const followed = client.resubscribeTask(shapes.named(id), options);
await followed.next();
seen.cancel = summary(await client.cancelTask(shapes.named(id), options));
seen.subscribe = summary(await follow(followed));
console.log(JSON.stringify(seen));
process.exit(0); // the gRPC transport has no way to close its channel
