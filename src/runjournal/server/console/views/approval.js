// An approval or a question that waits for a person.
import { post, runPath } from "../data/api.js";
import { listing } from "../data/listing.js";
import { revealed } from "./format.js";
import { Fields, Problem } from "./parts.js";
import { html, useAction, useEffect, useState } from "./ui.js";

// What is approved is shown whole, with nothing in it hidden.
const Whole = ({ text }) => html`<pre>${revealed(text)}</pre>`;

const STEADY_MS = 600;

/** False just after the cards have moved, so that a second click cannot approve one that is unread. */
function useSteady(approvals) {
  const shown = approvals.map(({ id }) => id).join();
  const [steady, setSteady] = useState();
  useEffect(() => {
    const timer = setTimeout(setSteady, STEADY_MS, shown);
    return () => clearTimeout(timer);
  }, [shown]);
  return steady === shown;
}

export function Approval({ run, approval }) {
  const { id, tool, input, questions } = approval;
  const [reason, setReason] = useState("");
  const [answers, setAnswers] = useState(questions.map(() => ""));
  const [answered, setAnswered] = useState(false);
  const { busy, error, act } = useAction();
  const asks = questions.length > 0;
  const off = busy || answered;
  const answer = (body) =>
    act(async () => {
      await post(runPath(run.id, "approvals", id), body).finally(() => (run.refresh(), listing.refresh()));
      setAnswered(true);
    });
  const deny = () => answer({ approved: false, reason });
  const ready = useSteady(run.approvals) && !off && answers.every((text) => text.trim());
  const approve = () => ready && answer({ approved: true, answers });
  return html`
    <section class="approval" tabindex="-1" aria-label=${asks ? "Question" : "Approval"}>
      <h2>${asks ? "The agent asks" : html`Allow <code>${revealed(tool)}</code>?`}</h2>
      ${approval.reason && html`<p>${revealed(approval.reason)}</p>`}
      ${
        asks
          ? questions.map(
              (question, n) => html`
            <${Question} ...${question} answer=${answers[n]} onEnter=${approve}
              onAnswer=${(text) => setAnswers(answers.with(n, text))} />
          `,
            )
          : html`<${Fields} value=${input} Text=${Whole} />`
      }
      <${Problem} error=${error} />
      <div class="line">
        <button class="primary" disabled=${!ready} onClick=${approve}>
          ${asks ? "Answer" : "Approve"}
        </button>
        <button disabled=${off} onClick=${deny}>${asks ? "Decline" : "Deny"}</button>
        ${
          !asks &&
          html`
          <input aria-label="Reason for denying" placeholder="Why not, or what to do instead" value=${reason}
            onInput=${(event) => setReason(event.target.value)}
            onKeyDown=${(event) => event.key === "Enter" && !event.isComposing && reason && deny()} />
        `
        }
      </div>
    </section>
  `;
}

function Question({ text, options, multiple, answer, onAnswer, onEnter }) {
  const isChosen = (label) => (multiple ? `, ${answer}, `.includes(`, ${label}, `) : answer === label);
  function choose(label) {
    const labels = options.map((option) => option.label);
    onAnswer(multiple ? labels.filter((each) => isChosen(each) !== (each === label)).join(", ") : label);
  }
  return html`
    <fieldset>
      <legend>${revealed(text)}</legend>
      ${options.map(
        ({ label, description }) => html`
        <button aria-pressed=${isChosen(label)} onClick=${() => choose(label)}>
          ${revealed(label)}${description && html`<small>${revealed(description)}</small>`}
        </button>
      `,
      )}
      <input aria-label=${text} placeholder="Your answer" value=${answer}
        onInput=${(event) => onAnswer(event.target.value)}
        onKeyDown=${(event) => event.key === "Enter" && !event.isComposing && onEnter()} />
    </fieldset>
  `;
}
