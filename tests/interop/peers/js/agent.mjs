// An agent on @a2a-js/sdk, on all three bindings: node agent.mjs VERSION HTTP_PORT GRPC_PORT
import { DefaultRequestHandler, InMemoryTaskStore } from '@a2a-js/sdk/server';
import { agentCardHandler, jsonRpcHandler, restHandler, UserBuilder } from '@a2a-js/sdk/server/express';
import { A2AService, grpcService } from '@a2a-js/sdk/server/grpc';
import { Server, ServerCredentials } from '@grpc/grpc-js';
import express from 'express';

const [version, httpPort, grpcPort] = process.argv.slice(2);
const shapes = await import(`./shapes-${version}.mjs`);
const cancelers = new Map();
const turns = new Map();

const executor = {
  async execute(request, bus) {
    bus.publish(request.task ? shapes.resumed(request) : shapes.task(request));
    bus.publish(shapes.status(request, 'working'));
    turns.set(request.contextId, (turns.get(request.contextId) ?? 0) + 1);
    bus.publish(shapes.status(request, ...(await play(request, bus))));
    bus.finished();
  },
  async cancelTask(taskId) {
    cancelers.get(taskId)?.();
  },
};

// Follows the script in tests/interop/model.py. Returns the final state, and what to say with it.
async function play(request, bus) {
  const { parts } = request.userMessage;
  const [step, argument] = (shapes.content(parts[0]).text ?? '').split(' ');
  const canceled = new Promise((resolve) => cancelers.set(request.taskId, () => resolve('canceled')));
  const add = (said, append = false) => bus.publish(shapes.artifact(request, 'answer', said, append));
  if (step === 'ask') return ['input-required', 'Which one?'];
  if (step === 'wait') return [await canceled];
  if (step === 'raise') throw new Error('ledger is locked');
  if (step === 'count' || step === 'hold') {
    add([shapes.text('one ')]);
    const gate = argument && fetch(`${process.env.MODEL_URL}/gates/${argument}`);
    if ((await Promise.race([gate, canceled])) === 'canceled') return ['canceled'];
    for (const token of ['two ', 'three']) add([shapes.text(token)], true);
  } else if (step === 'chunks') {
    for (let n = 0; n < argument; n++) add([shapes.text(`${n} `)], n > 0);
  } else if (step === 'remember') {
    add([shapes.text(`turn ${turns.get(request.contextId)}`)]);
  } else if (step === 'show') {
    add([shapes.text(shapes.content(parts[1]).raw), parts[1]]);
  } else {
    add(parts);
  }
  return ['completed'];
}

const card = shapes.card(
  {
    name: `JavaScript ${version}`,
    description: 'A scripted agent.',
    version: '1.0.0',
    capabilities: { streaming: true },
    defaultInputModes: ['text'],
    defaultOutputModes: ['text'],
    skills: [],
  },
  [
    ['JSONRPC', `http://127.0.0.1:${httpPort}/rpc`],
    ['HTTP+JSON', `http://127.0.0.1:${httpPort}/rest`],
    ['GRPC', `127.0.0.1:${grpcPort}`],
  ],
);
const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), executor);
const options = { requestHandler, userBuilder: UserBuilder.noAuthentication };

const server = new Server();
server.addService(A2AService, grpcService(options));
server.bindAsync(`127.0.0.1:${grpcPort}`, ServerCredentials.createInsecure(), () =>
  express()
    .use('/.well-known/agent-card.json', agentCardHandler({ agentCardProvider: requestHandler }))
    .use('/rpc', jsonRpcHandler(options))
    .use('/rest', restHandler(options))
    .listen(httpPort, '127.0.0.1'),
);
