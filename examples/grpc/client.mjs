// Talk to an agent over gRPC: `node client.mjs AGENT TEXT [ANSWER...]`, after `npm install` in this directory.
import { randomUUID } from "node:crypto";
import { fileURLToPath } from "node:url";

import grpc from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";
import { getProtoPath } from "google-proto-files";

const includeDirs = [fileURLToPath(new URL("../../proto", import.meta.url)), getProtoPath("..")];
const { A2AService } = grpc.loadPackageDefinition(loadSync("a2a.proto", { includeDirs, enums: String })).lf.a2a.v1;

const gateway = new A2AService(process.env.GATEWAY_GRPC ?? "127.0.0.1:50051", grpc.credentials.createInsecure());
const metadata = new grpc.Metadata();
metadata.set("a2a-version", "1.0");
if (process.env.A2A_GATEWAY_API_KEY) metadata.set("authorization", `Bearer ${process.env.A2A_GATEWAY_API_KEY}`);

/** A google.protobuf.Value as plain data. */
function plain({ structValue, listValue, stringValue, numberValue, boolValue }) {
  if (structValue) return Object.fromEntries(Object.entries(structValue.fields ?? {}).map(([k, v]) => [k, plain(v)]));
  if (listValue) return (listValue.values ?? []).map(plain);
  return stringValue ?? numberValue ?? boolValue ?? null;
}

function show(holder) {
  for (const { data, text = "" } of holder?.parts ?? []) console.log(data ? JSON.stringify(plain(data)) : text.trimEnd());
}

/** Sends one message and shows what comes back. Returns the task's id and its state. */
async function takeTurn(tenant, text, taskId) {
  const message = { messageId: randomUUID(), role: "ROLE_USER", parts: [{ text }], taskId };
  let state = "TASK_STATE_COMPLETED"; // an agent may answer with a message, and no task
  for await (const event of gateway.sendStreamingMessage({ tenant, message }, metadata)) {
    // The task always comes first, with all that it has so far.
    if (event.task && !taskId) event.task.artifacts?.forEach(show);
    taskId = event.task?.id ?? taskId;
    const status = (event.task ?? event.statusUpdate)?.status;
    state = status?.state ?? state;
    show(status?.message ?? event.artifactUpdate?.artifact ?? event.message);
  }
  return { taskId, state };
}

const [agent, text, ...answers] = process.argv.slice(2);
try {
  if (!text) throw new Error("Usage: node client.mjs AGENT TEXT [ANSWER...]");
  let turn = await takeTurn(agent, text);
  for (const answer of answers) {
    if (turn.state === "TASK_STATE_INPUT_REQUIRED") turn = await takeTurn(agent, answer, turn.taskId);
  }
  console.log(turn.state);
} catch (error) {
  console.error(error.message);
  process.exitCode = 1;
} finally {
  gateway.close();
}
