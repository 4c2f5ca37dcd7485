// Mastra's A2AAgent: node client.mjs PORT
import { A2AAgent } from '@mastra/core/a2a';
import { serve } from './calls.mjs';

const conversations = new Map();

serve(async function* ({ url, card_path, key, op, text, conversation: runId }) {
  const headers = { Authorization: `Bearer ${key}` };
  const { agent = new A2AAgent({ url: url + card_path, headers }), asked } =
    conversations.get(runId) ?? {};
  const method = op === 'stream' ? ['stream', 'resumeStream'] : ['generate', 'resumeGenerate'];
  let result = await agent[method[asked ? 1 : 0]](text, { runId });
  if (op === 'stream') {
    // All of these reject on an error, and one that nobody awaits would end the process.
    await Promise.allSettled([result.text, result.task, result.suspendPayload, result.resumeSchema, result.getResult()]);
    result = await result.getResult();
  }
  conversations.set(runId, { agent, asked: result.resumePayload?.waitingForInput });
  yield { text: result.text, state: result.task?.status.state };
});
