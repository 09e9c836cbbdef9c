// AG-UI's real HttpAgent, for a test to drive. With `resuming`, it uses the example's fetch.
import { randomUUID } from "node:crypto";
import { HttpAgent } from "@ag-ui/client";
import { resumingFetch } from "../../examples/ag-ui/resuming-fetch.mjs";
import { obey } from "./obey.js";

const events = [];
const errors = [];
let agent;
let busy = false;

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
    busy = true;
    agent.addMessage({ id: randomUUID(), role: "user", content: prompt });
    agent
      .runAgent({ runId }, { onEvent: ({ event }) => void events.push(event) })
      .catch((error) => errors.push(error.message))
      .finally(() => (busy = false));
  },
  stop: () => agent.abortRun(),
  state: () => ({ busy, messages: agent.messages, events, errors }),
});
