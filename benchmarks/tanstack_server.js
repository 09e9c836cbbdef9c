// `node tanstack_server.js FILE [BATCH]` answers each request with the file's text deltas as SSE, through
// @tanstack/ai's `toServerSentEventsResponse` and `memoryStream`. By default that batches up to 32 chunks or 50 ms.
//
// This is only TanStack's delivery half. Its log is resumable, but in memory: nothing is synced, and nothing outlives
// the process. It has no journal, sandbox, history or masking, and the few lines here stand in for its Claude Code
// adapter. All of that is in its favour.
import { spawn } from "node:child_process";
import { openSync, statSync } from "node:fs";
import { createServer } from "node:http";
import { Socket } from "node:net";
import { Readable } from "node:stream";
import { memoryStream, toServerSentEventsResponse } from "@tanstack/ai";

const [file, batch] = process.argv.slice(2);

// A named pipe is read directly, as a journal is, so that no process between adds to the latency.
function agentOutput() {
  if (statSync(file).isFIFO()) return new Socket({ fd: openSync(file, "r"), writable: false });
  return spawn("cat", [file]).stdout;
}

async function* chunks(runId) {
  const run = { runId, threadId: runId };
  const messageId = "msg_001";
  yield { type: "RUN_STARTED", ...run };
  yield { type: "TEXT_MESSAGE_START", messageId, role: "assistant" };
  let rest = "";
  for await (const text of agentOutput().setEncoding("utf8")) {
    const lines = (rest + text).split("\n");
    rest = lines.pop();
    for (const line of lines) {
      const delta = JSON.parse(line).event?.delta.text;
      if (delta) yield { type: "TEXT_MESSAGE_CONTENT", messageId, delta };
    }
  }
  yield { type: "TEXT_MESSAGE_END", messageId };
  yield { type: "RUN_FINISHED", ...run };
}

const server = createServer((_, response) => {
  const runId = crypto.randomUUID();
  const durability = { adapter: memoryStream({ runId }), batch: batch && Number(batch) };
  const answer = toServerSentEventsResponse(chunks(runId), { durability });
  response.writeHead(answer.status, Object.fromEntries(answer.headers));
  Readable.fromWeb(answer.body).pipe(response);
});
server.listen(0, "127.0.0.1", () => console.log(`127.0.0.1:${server.address().port}`));
