// A run as a conversation: the prompt, the rows of its log, and how it ended.
import { asText, rowsOf } from "../data/log.js";
import { link } from "../data/session.js";
import { compact, cost, duration, titleOf } from "./format.js";
import { Clamped, Spinner } from "./parts.js";
import { Row, heightOf } from "./rows.js";
import { html, useRedraw } from "./ui.js";
import { Windowed } from "./windowed.js";

const CAUSES = {
  "agent-failed": "The agent failed",
  "agent-lost": "The agent died without an exit code",
  "start-failed": "The run could not start",
  "sandbox-lost": "The sandbox is gone",
  "journal-damaged": "The run's files were deleted or damaged",
  timeout: "The run timed out",
  "limit-exceeded": "The run went past a limit",
};
const ACTIVITY = { queued: "Queued until a slot is free", starting: "Starting", running: "Working", cancelling: "Stopping" };

export function Transcript({ run }) {
  const { log, info, prompt, turns } = run;
  const redraw = useRedraw();
  const takeovers = run.claims.slice(1).map((claim) => ({ kind: "takeover", seq: claim.events, claim }));
  const rows = rowsOf(log.items, takeovers);
  const shared = { runId: run.id, plain: info.format === "text", live: !log.end && !info.ended_at, redraw };
  const turn = turns.findIndex((each) => each.id === info.id);
  const before = html`
    <${Neighbour} label="Earlier" turn=${turns[turn - 1]} />
    ${prompt && html`<div class="user prompt"><${Clamped} text=${prompt} /></div>`}
    ${log.fromTranscript && html`<p class="note">This run's events have been pruned. Its transcript remains.</p>`}
  `;
  return html`
    <${Windowed} label="Transcript" follow before=${before} count=${rows.length} height=${(n) => heightOf(rows[n])}
      row=${(n) => html`<${Row} key=${n} ...${rows[n]} ...${shared} />`}>
      ${info.ended_at && (log.end || log.fromTranscript)
        ? html`<${Ending} info=${info} />`
        : info.status !== "waiting" && html`<p class="note activity"><${Spinner} /> ${ACTIVITY[info.status] ?? "Loading"}</p>`}
      <${Neighbour} label="Next" turn=${turn >= 0 && turns[turn + 1]} />
    <//>
  `;
}

const Neighbour = ({ label, turn }) =>
  turn && html`<a class="neighbour" href=${link(turn.id)}>${label} in this thread: ${titleOf(turn)}</a>`;

function Ending({ info }) {
  const { status, error, usage, exit_code, finish_reason, output } = info;
  const facts = [
    `${status === "cancelled" ? "Stopped" : status === "failed" ? "Failed" : "Completed"} after ${duration(info.created_at, info.ended_at)}`,
    error?.code,
    error && exit_code != null && `exit code ${exit_code}`,
    finish_reason && finish_reason !== "stop" && `finish reason: ${finish_reason}`,
    cost(usage?.cost_usd),
  ];
  return html`
    ${output != null && html`<div class="card"><h2>Result</h2><${Clamped} text=${asText(output)} /></div>`}
    ${error && html`
      <div class="card failure" role="alert"><h2>${CAUSES[error.code] ?? "The run failed"}</h2><${Clamped} text=${error.message} /></div>
    `}
    <div class="ending">
      <p>${facts.filter(Boolean).join(" · ")}</p>
      ${usage?.models.map((each) => html`<p>${tokensOf(each)}</p>`)}
    </div>
  `;
}

function tokensOf({ model, inputTokens = 0, cachedInputTokens, outputTokens = 0, reasoningTokens }) {
  const part = (tokens, name) => (tokens ? ` (${compact(tokens)} ${name})` : "");
  const input = `${compact(inputTokens)} tokens in${part(cachedInputTokens, "cached")}`;
  return `${model ? `${model}: ` : ""}${input}, ${compact(outputTokens)} out${part(reasoningTokens, "reasoning")}`;
}
