// The client resumes the run once each of its interrupts has an answer.
export function Interrupt({ interrupt }) {
  const { input, questions } = interrupt.metadata.runjournal;
  return (
    <fieldset className="interrupt" disabled={interrupt.status === "staged"}>
      {questions ? (
        <Questions interrupt={interrupt} questions={questions} />
      ) : (
        <>
          <p>{interrupt.message}</p>
          <pre>{JSON.stringify(input, null, 2)}</pre>
          <button onClick={() => interrupt.resolveInterrupt(true)}>Approve</button>{" "}
          <button onClick={() => interrupt.resolveInterrupt(false)}>Deny</button>
        </>
      )}
    </fieldset>
  );
}

// An answer is any text, so the agent's options are only suggestions.
function Questions({ interrupt, questions }) {
  return (
    <form action={(form) => interrupt.resolveInterrupt({ answers: form.getAll("answer") })}>
      {questions.map(({ text, options }, at) => (
        <label key={at}>
          <p>{text}</p>
          {options.length > 0 && <p className="options">{options.map(({ label }) => label).join(" · ")}</p>}
          <input name="answer" autoComplete="off" pattern=".*\S.*" required />
        </label>
      ))}
      <button>Answer</button>
      <button type="button" onClick={() => interrupt.cancel()}>
        Decline
      </button>
    </form>
  );
}
