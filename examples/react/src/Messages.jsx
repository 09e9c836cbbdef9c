export function Messages({ messages }) {
  return messages.map((message, index) => {
    // Messages that were read from the server say which run they are of, and how it ended.
    const run = message.metadata?.runjournal;
    const isLast = run && run.runId !== messages[index + 1]?.metadata?.runjournal?.runId;
    return (
      <div key={message.id}>
        <article className={message.role}>
          {message.parts.map((part, at) => (
            <Part key={at} part={part} parts={message.parts} />
          ))}
        </article>
        {isLast && run.status === "cancelled" && <p className="ending">Stopped.</p>}
        {isLast && run.error && <p className="ending failed">{run.error.message}</p>}
      </div>
    );
  });
}

function Part({ part, parts }) {
  switch (part.type) {
    case "text":
      return <p className="text">{part.content}</p>;
    case "thinking":
      return <p className="reasoning">{part.content}</p>;
    case "tool-call": {
      const result = parts.find((other) => other.type === "tool-result" && other.toolCallId === part.id);
      return (
        <details className={result?.state === "error" ? "tool failed" : "tool"} open>
          <summary>{part.name}</summary>
          <pre>{part.arguments}</pre>
          {result && <pre>{result.content}</pre>}
        </details>
      );
    }
    case "subagent":
      return (
        <details className="subagent">
          <summary>{part.subagent.name}</summary>
          <Messages messages={part.subagent.messages} />
        </details>
      );
    default:
      return null;
  }
}
