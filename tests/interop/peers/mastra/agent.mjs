// A Mastra agent on its Hono server: node agent.mjs PORT
import { serve } from '@hono/node-server';
import { Mastra } from '@mastra/core';
import { Agent } from '@mastra/core/agent';
import { InMemoryStore } from '@mastra/core/storage';
import { createTool } from '@mastra/core/tools';
import { MastraServer } from '@mastra/hono';
import { InMemoryTaskStore } from '@mastra/server/a2a/store';
import { Hono } from 'hono';
import { z } from 'zod';

const choose = createTool({
  id: 'choose',
  description: 'Ask the user.',
  inputSchema: z.object({ question: z.string() }),
  execute: async ({ question }, { agent }) => agent.resumeData ?? agent.suspend({ message: question }),
});
const scripted = new Agent({
  id: 'scripted',
  name: 'Mastra',
  instructions: 'A scripted agent.',
  model: { id: 'local/scripted', url: process.env.OPENAI_BASE_URL, apiKey: process.env.OPENAI_API_KEY },
  tools: { choose },
});

const app = new Hono();
const mastra = new Mastra({ agents: { scripted }, storage: new InMemoryStore() });
await new MastraServer({ app, mastra, taskStore: new InMemoryTaskStore() }).init();
serve({ fetch: app.fetch, hostname: '127.0.0.1', port: Number(process.argv[2]) });
