// TanStack's real ChatClient, for a test to drive.
import { ChatClient, fetchHttpStream, fetchServerSentEvents, webSocket } from "@tanstack/ai-client";
import WebSocket from "ws";
import { obey } from "./obey.js";

// The default of 5 attempts lasts 4 to 8 s, and a busy machine may need longer to restart a server.
const reconnect = { maxAttempts: 60, maxDelayMs: 1000 };
let chat, connection, events, errors, pending;

function connect(url, token, transport) {
  if (transport === "ws") {
    // A browser sends its page's origin.
    class WebSocketImpl extends WebSocket {
      constructor(address, protocols) {
        super(address, protocols, { origin: url });
      }
    }
    const options = { protocols: ["runjournal", `bearer.${token}`], WebSocketImpl, reconnect };
    return webSocket(`${url.replace("http", "ws")}/chat/ws`, options);
  }
  const options = { headers: { Authorization: `Bearer ${token}` }, cancelUrl: `${url}/chat/cancel`, reconnect };
  return transport === "sse"
    ? fetchServerSentEvents(`${url}/chat`, options)
    : fetchHttpStream(`${url}/chat/ndjson`, options);
}

function track(work) {
  pending++;
  work.catch((error) => errors.push(error.message)).finally(() => pending--);
}

await obey({
  open(url, token, transport, options) {
    [events, errors, pending] = [[], [], 0];
    connection = connect(url, token, transport);
    chat = new ChatClient({
      connection,
      threadId: "t",
      onChunk: (chunk) => events.push(chunk),
      onError: (error) => errors.push(error.message),
      ...options,
    });
    chat.attach();
  },
  send: (prompt) => track(chat.sendMessage(prompt)),
  stop: () => chat.stop(),
  stop_and_send(prompt) {
    chat.stop();
    track(chat.sendMessage(prompt));
  },
  join(runId) {
    const read = async () => {
      for await (const chunk of connection.joinRun(runId)) events.push(chunk);
    };
    track(read());
  },
  // By the tool's name: true or false, a payload, or null to cancel. It returns once the resume is under way.
  answer(replies) {
    for (const interrupt of chat.getInterrupts()) {
      const reply = replies[interrupt.metadata.runjournal.tool];
      if (reply === null) interrupt.cancel();
      else interrupt.resolveInterrupt(reply);
    }
  },
  load_older: () => chat.loadOlderMessages(),
  state: () => ({
    busy: pending > 0 || chat.getIsLoading() || chat.getIsHydrating() || chat.getInterruptState().resuming,
    interrupts: chat.getInterrupts(),
    status: chat.getStatus(),
    messages: chat.getMessages(),
    has_older: chat.getHasOlderMessages(),
    events,
    errors,
  }),
});
