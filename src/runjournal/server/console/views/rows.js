// One row of a transcript. What is unfolded is kept on the item, since a row far from the viewport is dropped.
import { parsePatch } from "../data/diff.js";
import { asText } from "../data/log.js";
import { link } from "../data/session.js";
import { count, moment, withoutCodes } from "./format.js";
import { hostName } from "./hosts.js";
import { Markdown } from "./markdown.js";
import { Changes, Clamped, Fields, Icon, Spinner } from "./parts.js";
import { html, useErrorBoundary, useMemo } from "./ui.js";

const GIST_FIELDS = ["command", "file_path", "path", "pattern", "url", "query", "description"];
const GIST = 200;
const OUTCOMES = { approved: "Approved", denied: "Denied", cancelled: "Withdrawn" };

export function heightOf({ piece }) {
  if (!piece) return 34;
  if (piece.guessedAt !== piece.text.length) {
    piece.guessedAt = piece.text.length;
    piece.height = 22 * piece.text.split("\n").reduce((lines, line) => lines + Math.ceil(line.length / 110 || 0.5), 0);
  }
  return piece.height;
}

export function Row(props) {
  const { item, piece, depth } = props;
  const View = piece ? Piece : VIEWS[item.kind];
  let row = html`<div class="row ${item.kind}"><${Guarded} key=${item.seq} View=${View} ...${props} /></div>`;
  for (let level = Math.min(depth, 6); level > 0; level--) row = html`<div class="nested">${row}</div>`;
  return row;
}

/** A custom event's value has whatever shape the agent gave it. */
function Guarded({ View, ...props }) {
  const [error] = useErrorBoundary();
  return error ? html`<p class="note">An event here has an unexpected shape. It is under Events.</p>` : html`<${View} ...${props} />`;
}

function Piece({ item, piece: { text, fence }, plain }) {
  if (item.role === "user") return html`<div class="user"><pre>${text}</pre></div>`;
  if (item.kind === "output" || plain) return html`<pre class="plain">${withoutCodes(text)}</pre>`;
  return html`<${Markdown} text=${fence ? `${fence}\n${text}` : text} />`;
}

function Fold({ item, redraw, title, gist, children }) {
  const toggle = () => ((item.open = !item.open), redraw());
  return html`
    <button class="fold-line" aria-expanded=${Boolean(item.open)} onClick=${toggle}>
      <${Icon} name="fold" /><b>${title}</b><span class="gist">${gist?.slice(0, GIST)}</span>${children}
    </button>
  `;
}

function Progress({ done, failed, live }) {
  if (failed) return html`<${Icon} name="failed" label="Failed" />`;
  return done ? html`<${Icon} name="done" label="Done" />` : live && html`<${Spinner} />`;
}

function parsed(args) {
  try {
    return JSON.parse(args);
  } catch {
    return args;
  }
}

function Tool(props) {
  const { item, live } = props;
  const input = useMemo(() => parsed(item.args), [item.args]);
  const gist = GIST_FIELDS.map((name) => input?.[name]).find((value) => typeof value === "string") ?? item.args;
  return html`
    <${Fold} ...${props} title=${item.name} gist=${gist}>
      <${Progress} done=${item.result !== undefined} failed=${item.failed} live=${live} />
    <//>
    ${item.open && html`
      <div class="call">
        <${Fields} value=${input} />
        ${item.result !== undefined && html`
          <div class="result ${item.failed ? "failed" : ""}"><${Clamped} text=${item.result || "(no output)"} /></div>
        `}
      </div>
    `}
  `;
}

function Reasoning(props) {
  const { item, live } = props;
  return html`
    <${Fold} ...${props} title="Reasoning" gist=${item.open ? "" : item.body.settled()[0].text}>
      ${!item.done && live && html`<${Spinner} />`}
    <//>
  `;
}

function Subagent(props) {
  const { item, live } = props;
  return html`
    <${Fold} ...${props} title="Sub-agent ${item.name}" gist=${item.description}>
      <${Progress} done=${item.done} failed=${item.error} live=${live} />
    <//>
    ${item.error && html`<p class="note warning">${item.error}</p>`}
  `;
}

function Decision({ item: { asked, answer } }) {
  const subject = asked.questions?.length ? asked.questions.map((each) => asText(each.text)).join(" ") : asText(asked.tool);
  const said = answer?.answers?.join("; ") || answer?.reason;
  const outcome = answer?.answers?.length ? "Answered" : answer ? asText(OUTCOMES[answer.outcome]) : "Asks";
  return html`<p class="note decision ${outcome.toLowerCase()}"><b>${outcome}</b> ${subject}${said && `: ${asText(said)}`}</p>`;
}

function Plan({ item }) {
  const entry = (each) => html`
    <li class=${each.completed || each.status === "completed" ? "done" : ""}>${asText(each.content ?? each.step ?? each.text ?? each)}</li>
  `;
  return html`<div class="card"><h2>Plan</h2><ol>${item.entries.map(entry)}</ol></div>`;
}

function Changed({ diff, runId }) {
  const { files } = useMemo(() => parsePatch(diff), [diff]);
  const total = (name) => files.reduce((sum, file) => sum + file[name], 0);
  return html`
    <a class="button changed" href=${link(runId, "changes")}>
      ${count(files.length, "file")} changed <${Changes} added=${total("added")} removed=${total("removed")} />
    </a>
  `;
}

const NOTES = {
  "agent.retry": ({ attempt, error, status }) => `The agent retries its model${attempt ? ` (attempt ${attempt})` : ""}: ${asText(error ?? status)}`,
  "agent.error": ({ text }) => asText(text),
  "permission.denied": ({ tool, text }) => `${asText(tool)} was refused. ${asText(text)}`,
  "journal.skipped": ({ bytes }) => `A line of ${count(bytes, "byte")} was too long, and was skipped.`,
  "event.cut": ({ type }) => `An event (${asText(type)}) was too large, and was cut.`,
};

const VIEWS = {
  tool: Tool,
  reasoning: Reasoning,
  subagent: Subagent,
  asked: Decision,
  plan: Plan,
  output: (props) => html`<${Fold} ...${props} title=${props.item.title} />`,
  step: ({ item, live }) => html`<p class="note"><${Progress} done=${item.done} live=${live} /> ${item.name}</p>`,
  note: ({ item: { name, value }, runId }) =>
    name === "file.changed"
      ? html`<${Changed} diff=${asText(value.diff)} runId=${runId} />`
      : html`<p class="note warning">${NOTES[name](value)}</p>`,
  takeover: ({ item: { claim }, runId }) => html`
    <a href=${link(runId, "hosts")} title=${moment(claim.claimed_at)}>${hostName(claim)} took over</a>
  `,
};
