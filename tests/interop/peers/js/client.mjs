// A client on @a2a-js/sdk: node client.mjs VERSION PORT
import { ClientFactory, JsonRpcTransportFactory, RestTransportFactory } from '@a2a-js/sdk/client';
import { GrpcTransportFactory } from '@a2a-js/sdk/client/grpc';
import { serve } from './calls.mjs';

const shapes = await import(`./shapes-${process.argv[2]}.mjs`);
const Transport = { JSONRPC: JsonRpcTransportFactory, 'HTTP+JSON': RestTransportFactory, GRPC: GrpcTransportFactory };

function request({ op, text, data, file, task, context }) {
  const parts = [data ? shapes.data(data) : shapes.text(text), ...(file ? [shapes.file(file)] : [])];
  return shapes.request(parts, { taskId: task ?? undefined, contextId: context ?? undefined }, op !== 'start');
}

serve(async function* (call) {
  const factory = new ClientFactory({ transports: [new Transport[call.binding]()] });
  const client = await factory.createFromUrl(`${call.url}/`, call.card_path.slice(1));
  const options = { serviceParameters: { Authorization: `Bearer ${call.key}` } };
  const task = shapes.named(call.task);
  const perform = {
    stream: () => client.sendMessageStream(request(call), options),
    subscribe: () => client.resubscribeTask(task, options),
    get: () => [client.getTask(task, options)],
    cancel: () => [client.cancelTask(task, options)],
    send: () => [client.sendMessage(request(call), options)],
  };
  for await (const event of (perform[call.op] ?? perform.send)()) yield shapes.dump(event);
});
