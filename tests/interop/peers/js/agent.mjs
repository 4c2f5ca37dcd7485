// An agent on @a2a-js/sdk, on all three bindings: node agent.mjs VERSION HTTP_PORT GRPC_PORT
import { DefaultRequestHandler, InMemoryTaskStore } from '@a2a-js/sdk/server';
import { agentCardHandler, jsonRpcHandler, restHandler, UserBuilder } from '@a2a-js/sdk/server/express';
import { A2AService, grpcService } from '@a2a-js/sdk/server/grpc';
import { Server, ServerCredentials } from '@grpc/grpc-js';
import express from 'express';

const [version, httpPort, grpcPort] = process.argv.slice(2);
const shapes = await import(`./shapes-${version}.mjs`);
const cancelers = new Map();

const executor = {
  async execute(request, bus) {
    bus.publish(request.task ? shapes.resumed(request) : shapes.task(request));
    bus.publish(shapes.status(request, 'working'));
    const [step, count] = shapes.content(request.userMessage.parts[0]).text.split(' ');
    let outcome = 'completed';
    if (step === 'ask') {
      outcome = 'input-required';
    } else if (step === 'wait') {
      outcome = await new Promise((resolve) => cancelers.set(request.taskId, () => resolve('canceled')));
    } else if (step === 'chunks') {
      for (let n = 0; n < count; n++) bus.publish(shapes.artifact(request, 'chunks', [shapes.text(`${n} `)], n > 0));
    } else if (step === 'show') {
      const shown = shapes.text(shapes.content(request.userMessage.parts[1]).raw);
      bus.publish(shapes.artifact(request, 'shown', [shown], false));
    } else {
      bus.publish(shapes.artifact(request, 'echo', request.userMessage.parts, false));
    }
    bus.publish(shapes.status(request, outcome));
    bus.finished();
  },
  async cancelTask(taskId) {
    cancelers.get(taskId)?.();
  },
};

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
    ['JSONRPC', `http://localhost:${httpPort}/rpc`],
    ['HTTP+JSON', `http://localhost:${httpPort}/rest`],
    ['GRPC', `localhost:${grpcPort}`],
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
