// Reads a list of event streams on stdin, and prints what the real client makes of each.
import { text } from "node:stream/consumers";
import { HttpAgent } from "@ag-ui/client";

console.error = console.warn = () => {};
const results = [];
for (const events of JSON.parse(await text(process.stdin))) {
  const body = events.map((event) => `data: ${JSON.stringify(event)}\n\n`).join("");
  globalThis.fetch = async () => new Response(body, { headers: { "content-type": "text/event-stream" } });
  const agent = new HttpAgent({ url: "http://127.0.0.1/" });
  try {
    await agent.runAgent();
    results.push(agent.messages);
  } catch (error) {
    results.push({ error: String(error) });
  }
}
process.stdout.write(JSON.stringify(results));
