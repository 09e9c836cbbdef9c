// Follows a run's events, and after any break resumes from the last whole one.
import { request, runPath, unreachable } from "./api.js";
import { connection, pause } from "./connection.js";

// Three of the server's default heartbeats. To resume for nothing does no harm.
const SILENCE_MS = 45_000;
const FIRST_RETRY_MS = 250;
const LAST_RETRY_MS = 3000;
// The run is unknown or pruned, or its id now names another run.
const FINAL = new Set(["unknown-run", "events-pruned", "invalid-event-id", "invalid-request"]);

/** Gives `take` lists of `{id, data}` until it returns true. Throws what a retry cannot mend. */
export async function follow(runId, take, signal) {
  let lastId, attempt;
  let retryMs = FIRST_RETRY_MS;
  signal.addEventListener("abort", () => attempt.abort());
  try {
    while (!signal.aborted) {
      attempt = new AbortController();
      let silent = false;
      let watchdog;
      const heard = () => {
        clearTimeout(watchdog);
        watchdog = setTimeout(() => ((silent = true), attempt.abort()), SILENCE_MS);
      };
      try {
        heard();
        const headers = lastId ? { "last-event-id": lastId } : {};
        const response = await request(runPath(runId, "events"), { headers, signal: attempt.signal });
        connection.report(take, null);
        for await (const events of frames(response.body)) {
          heard();
          if (!events.length) continue;
          retryMs = FIRST_RETRY_MS;
          lastId = events.at(-1).id;
          if (take(events)) return;
        }
        throw unreachable();
      } catch (error) {
        if (FINAL.has(error.code)) throw error;
        if (signal.aborted || silent) continue;
        connection.report(take, error.status ? error : unreachable());
      } finally {
        clearTimeout(watchdog);
        attempt.abort();
      }
      await pause(retryMs);
      retryMs = Math.min(retryMs * 2, LAST_RETRY_MS);
    }
  } finally {
    connection.forget(take);
  }
}

/** The whole events of each read. A frame that a break has cut is never given. */
async function* frames(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read; !(read = await reader.read()).done; ) {
    rest += read.value;
    // An event may be megabytes long, and is not searched again for each piece of it.
    const whole = read.value.includes("\n") ? rest.split("\n\n") : [rest];
    rest = whole.pop();
    const events = [];
    for (const frame of whole) {
      const data = frame.indexOf("\ndata: ");
      if (frame.startsWith("id: ") && data > 0) events.push({ id: frame.slice(4, data), data: frame.slice(data + 7) });
    }
    yield events;
  }
}
