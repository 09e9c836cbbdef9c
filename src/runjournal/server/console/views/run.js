// The open run: its header, its tabs, and the ways to act on it.
import { post, runPath } from "../data/api.js";
import { listing } from "../data/listing.js";
import { go, link } from "../data/session.js";
import { Watched } from "../data/watched.js";
import { Approval } from "./approval.js";
import { Composer } from "./composer.js";
import { Events } from "./events.js";
import { compact, cost, duration, moment, sentence, titleOf } from "./format.js";
import { Hosts } from "./hosts.js";
import { Empty, Icon, Problem, Spinner, Status } from "./parts.js";
import { Patch } from "./patch.js";
import { Transcript } from "./transcript.js";
import { html, useAction, useClock, useMemo, useRunning, useState } from "./ui.js";

// A command in one of these formats has no inbox.
const ONE_WAY = new Set(["text", "ag-ui", "claude", "codex", "grok"]);
const TABS = [
  { name: "", title: "Transcript", View: Transcript },
  { name: "changes", title: "Changes", View: Patch },
  { name: "hosts", title: "Hosts", View: Hosts, badge: ({ claims }) => claims.length > 1 && claims.length },
  {
    name: "events",
    title: "Events",
    View: Events,
    badge: ({ log }) => log.events.length && compact(log.events.length),
  },
];

export function RunView({ id, tab }) {
  const run = useRunning(useMemo(() => new Watched(id), [id]));
  const { info, problem } = run;
  if (problem) {
    return html`
      <${Empty} title="This run cannot be shown">
        <p>${sentence(problem.message)} It may have been removed, or be on another server.</p>
        <a href="#">All runs</a>
      <//>
    `;
  }
  if (!info) return html`<div class="empty"><${Spinner} /></div>`;
  const current = TABS.find(({ name }) => name === tab) ?? TABS[0];
  return html`
    <${Header} run=${run} />
    <nav class="tabs" aria-label="Views of the run">
      ${TABS.map(
        (each) => html`
        <a href=${link(id, each.name)} aria-current=${each === current}>
          ${each.title}${each.badge?.(run) ? html`<small>${each.badge(run)}</small>` : null}
        </a>
      `,
      )}
      <${Turns} run=${run} />
    </nav>
    <section class="view ${current.name || "transcript"}"><${current.View} run=${run} /></section>
    <footer class="dock">
      <div class="approvals" aria-live="polite">
        ${run.approvals.map((approval) => html`<${Approval} key=${approval.id} run=${run} approval=${approval} />`)}
      </div>
      <${Reply} run=${run} />
    </footer>
  `;
}

function Header({ run }) {
  const { info, log } = run;
  const { usage } = info;
  useClock(!info.ended_at);
  return html`
    <header class="run-header">
      <a class="button quiet narrow-only" href="#" aria-label="All runs"><${Icon} name="back" /></a>
      <div class="heading">
        <h1 title=${titleOf(info)}>${titleOf(info)}</h1>
        <p class="about">
          <${Status} status=${info.status} />
          <span>${info.agent}</span>
          ${log.model && html`<span>${log.model}</span>`}
          <span title="Started ${moment(info.created_at)}">${duration(info.created_at, info.ended_at)}</span>
          ${
            usage?.input_tokens + usage?.output_tokens > 0 &&
            html`
            <span class="usage">${compact(usage.input_tokens)} in, ${compact(usage.output_tokens)} out</span>
          `
          }
          ${usage?.cost_usd != null && html`<span>${cost(usage.cost_usd)}</span>`}
          <code class="wide-only">${info.id}</code>
        </p>
      </div>
      ${!info.ended_at && html`<${Stop} run=${run} />`}
    </header>
  `;
}

function Stop({ run }) {
  const [asking, setAsking] = useState(false);
  const { busy, error, act } = useAction();
  const stopping = busy || run.info.status === "cancelling";
  function stop() {
    setAsking(false);
    act(() => post(runPath(run.id, "cancel")).then(() => (run.refresh(), listing.refresh())));
  }
  // The first button stays the same element, and so keeps the focus. It stays under the pointer too.
  return html`
    <div class="line stop" onKeyDown=${(event) => event.key === "Escape" && setAsking(false)}>
      <${Problem} error=${error} />
      <button key="ask" class=${asking ? "" : "danger"} disabled=${stopping} onClick=${() => setAsking(!asking)}>
        ${stopping ? "Stopping…" : asking ? "Keep it" : "Stop"}
      </button>
      ${asking && html`<button class="danger solid" onClick=${stop}>Stop the run</button>`}
    </div>
  `;
}

function Turns({ run: { turns, info } }) {
  if (turns.length < 2) return null;
  return html`
    <select aria-label="Runs of this thread" value=${info.id} onChange=${(event) => go(link(event.target.value))}>
      ${turns.map((turn, n) => html`<option key=${turn.id} value=${turn.id}>
        ${n + 1} of ${turns.length}: ${titleOf(turn)}</option>`)}
    </select>
  `;
}

function Reply({ run }) {
  const { info, turns } = run;
  const busyTurn = turns.find((turn) => turn.id !== info.id && !turn.ended_at);
  let mode = { action: "Follow up", hint: "Follow up in this thread", to: { thread: info.thread_id } };
  if (info.ended_at && busyTurn)
    mode = { ...mode, hint: "A later run of this thread is at work", disabled: true };
  else if (!info.ended_at && ONE_WAY.has(info.format))
    mode = { ...mode, hint: "Follow up once it has ended", disabled: true };
  else if (!info.ended_at)
    mode = { action: "Send", hint: "Message the agent as it works", to: { run: run.id } };
  return html`<${Composer} draft="thread ${info.thread_id}" label="Message" ...${mode} />`;
}
