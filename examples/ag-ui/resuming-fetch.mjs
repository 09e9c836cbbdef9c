// A `fetch` for AG-UI's HttpAgent that carries a run across lost connections and server restarts.
const TEMPORARY = [408, 429, 502, 503, 504];
const TERMINAL = ["RUN_FINISHED", "RUN_ERROR"];

/** It gives up after `attempts` reconnects in a row that bring nothing. */
export function resumingFetch({ attempts = 60, delayMs = 1000 } = {}) {
  async function* wholeRun(response, url, init) {
    const headers = new Headers(init.headers);
    for (let failures = 0; ; failures++) {
      if (response?.ok) {
        for await (const event of wholeEvents(response.body)) {
          failures = 0;
          const id = event.match(/^id: (.*)/)?.[1];
          const data = event.match(/(?:^|\n)data: ([^\n]*)/)?.[1];
          if (id) headers.set("Last-Event-ID", id);
          if (!data) continue;
          yield `data: ${data}\n\n`;
          if (TERMINAL.includes(JSON.parse(data).type)) return;
        }
      } else if (response) {
        const said = await response.text().catch(() => "");
        if (!TEMPORARY.includes(response.status)) throw new Error(`HTTP ${response.status}: ${said}`);
      }
      init.signal.throwIfAborted();
      if (failures >= attempts) throw new Error(`the run's stream is still lost after ${attempts} attempts`);
      await new Promise((resolve) => setTimeout(resolve, delayMs * (0.5 + Math.random() / 2)));
      response = await fetch(url, { ...init, headers }).catch(() => null);
    }
  }

  return async (url, init) => {
    const closing = new AbortController();
    init = { ...init, signal: AbortSignal.any([closing.signal, init.signal].filter(Boolean)) };
    const first = await fetch(url, init);
    if (!first.ok) return first;
    const events = wholeRun(first, url, init);
    const body = new ReadableStream({
      async pull(stream) {
        const { done, value } = await events.next();
        if (done) stream.close();
        else stream.enqueue(new TextEncoder().encode(value));
      },
      cancel: () => closing.abort(),
    });
    return new Response(body, { headers: { "Content-Type": "text/event-stream" } });
  };
}

/** Ends when the connection does, for any reason, and drops an event that was cut short. */
async function* wholeEvents(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (;;) {
    const { done, value } = await reader.read().catch(() => ({ done: true }));
    if (done) return;
    const events = (rest + value).split("\n\n");
    rest = events.pop();
    yield* events;
  }
}
