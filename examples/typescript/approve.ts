// Starts a run, and asks at the terminal about each call that waits. It needs only Temporal's own client.
//
//   npm ci && npm start -- finance-lead

import { randomUUID } from "node:crypto";
import { createInterface } from "node:readline";
import { setTimeout } from "node:timers/promises";
import { Client, Connection } from "@temporalio/client";
import { loadClientConnectConfig } from "@temporalio/envconfig";

interface Approval {
  approval_id: string;
  tool: string;
  arguments: Record<string, unknown>;
  rationale: string;
  triggered_by: string;
  expires_at: string;
}

interface RunResult {
  status: string;
  output: unknown;
  steps: number;
  effects: { tool: string; outcome: "done" | "failed" | "unknown" }[];
}

/** A model wrote this text, so nothing in it may move the cursor or hide. */
function visible(value: unknown): string {
  return JSON.stringify(value).replace(/\p{C}/gu, (c) => `\\u{${c.codePointAt(0)?.toString(16)}}`);
}

const [approver, taskQueue = "bramka"] = process.argv.slice(2);
if (!approver) {
  console.error("Usage: npm start -- APPROVER [TASK_QUEUE]");
  process.exit(2);
}

const { connectionOptions, namespace } = loadClientConnectConfig();
const connection = await Connection.connect(connectionOptions);
const orderId = `T-${randomUUID().slice(0, 8)}`;
const run = await new Client({ connection, namespace }).workflow.start("AgentRun", {
  taskQueue,
  workflowId: `complaint-${orderId}`,
  args: [
    {
      agent: "orders",
      task: `Order ${orderId}: The kettle arrived broken.`,
      triggered_by: "the TypeScript example",
      context: { customer: "customer-7" },
    },
  ],
});

const terminal = createInterface({ input: process.stdin });
const answers = terminal[Symbol.asyncIterator]();
const asked = new Set<string>();
while ((await run.describe()).status.name === "RUNNING") {
  for (const approval of await run.query<Approval[]>("pending")) {
    if (asked.has(approval.approval_id)) continue;
    asked.add(approval.approval_id);
    console.log(`${approval.tool} ${visible(approval.arguments)} waits until ${approval.expires_at}.`);
    console.log(`The agent's own claim: ${visible(approval.rationale)}\nApprove? [y/N]`);
    const verdict = /^y(es)?$/i.test((await answers.next()).value?.trim() ?? "") ? "approve" : "deny";
    if (Date.now() < Date.parse(approval.expires_at)) {
      await run.signal("decide", { approval_id: approval.approval_id, verdict, approver });
    }
  }
  await setTimeout(250);
}
terminal.close();

const result: RunResult = await run.result();
console.log(visible(result));
await connection.close();
