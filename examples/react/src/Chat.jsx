import { fetchServerSentEvents, useChat } from "@tanstack/ai-react";
import { useMemo, useState } from "react";
import { Interrupt } from "./Interrupt.jsx";
import { Messages } from "./Messages.jsx";

export function Chat({ server, token, threadId }) {
  const [stopping, setStopping] = useState(false);
  const [notice, setNotice] = useState("");

  const connection = useMemo(() => {
    const sse = fetchServerSentEvents(`${server}/chat`, {
      headers: { Authorization: `Bearer ${token}` },
      // Without this, Stop only closes the connection, and the agent works on.
      cancelUrl: `${server}/chat/cancel`,
      // The default gives up after about 6 s, which a deployment may outlast.
      reconnect: { budgetMs: 120_000 },
    });
    // The client neither waits for a cancel nor reports its failure, and until it is done the thread is busy.
    async function cancelRun(run) {
      setStopping(true);
      try {
        await sse.cancelRun(run);
        setNotice("Stopped.");
      } catch {
        setNotice("The server did not confirm the stop. Reload to see whether the agent is still working.");
      }
      setStopping(false);
    }
    return { ...sse, cancelRun };
  }, [server, token]);

  // With `persistence: true` it reads the thread from the server, and joins the run that is under way.
  const chat = useChat({ connection, threadId, persistence: true });

  function send(form) {
    setNotice("");
    chat.sendMessage(form.get("prompt"));
  }

  // While the agent waits for an answer no stream is open, so the client's own stop would cancel nothing.
  const waiting = chat.interrupts.length > 0;
  function stop() {
    if (waiting) connection.cancelRun({ runId: chat.interrupts[0].interruptedRunId, threadId });
    chat.stop();
  }

  const busy = chat.isLoading || chat.isHydrating || stopping || waiting;
  return (
    <>
      <main>
        <div>
          <Messages messages={chat.messages} />
          {chat.interrupts.map((interrupt) => (
            <Interrupt key={interrupt.id} interrupt={interrupt} />
          ))}
          <p role="status">{stopping ? "Stopping…" : chat.isLoading ? "Working…" : notice}</p>
          {chat.error && <p role="alert">{chat.error.message}</p>}
        </div>
      </main>
      <form action={send}>
        <input name="prompt" aria-label="Prompt" placeholder="Ask the agent" autoComplete="off" autoFocus required />
        <button disabled={busy}>Send</button>
        <button type="button" disabled={!chat.isLoading && !waiting} onClick={stop}>
          Stop
        </button>
      </form>
    </>
  );
}
