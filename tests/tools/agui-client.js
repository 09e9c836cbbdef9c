// AG-UI's real HttpAgent, for a test to drive. With `resuming`, it uses the example's fetch.
import { randomUUID } from "node:crypto";
import { HttpAgent } from "@ag-ui/client";
import { resumingFetch } from "../../examples/ag-ui/resuming-fetch.mjs";
import { obey } from "./obey.js";

const events = [];
const errors = [];
let agent;
let busy = false;

function run(parameters) {
  busy = true;
  agent
    .runAgent(parameters, { onEvent: ({ event }) => void events.push(event) })
    .catch((error) => errors.push(error.message))
    .finally(() => (busy = false));
}

await obey({
  open(url, token, resuming) {
    agent = new HttpAgent({
      url: `${url}/chat`,
      threadId: "t",
      headers: { Authorization: `Bearer ${token}` },
      fetch: resuming ? resumingFetch(resuming) : undefined,
    });
  },
  send(prompt, runId) {
    agent.addMessage({ id: randomUUID(), role: "user", content: prompt });
    run({ runId });
  },
  // By the tool's name: true or false, a payload, or null to cancel.
  answer(replies) {
    const resume = agent.pendingInterrupts.map(({ id, metadata }) => {
      const reply = replies[metadata.runjournal.tool];
      if (reply === null) return { interruptId: id, status: "cancelled" };
      return { interruptId: id, status: "resolved", payload: reply === !!reply ? { approved: reply } : reply };
    });
    run({ resume });
  },
  stop: () => agent.abortRun(),
  state: () => ({ busy, messages: agent.messages, interrupts: agent.pendingInterrupts, events, errors }),
});
