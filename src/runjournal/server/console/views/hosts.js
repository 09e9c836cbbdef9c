// Which host drove the run when, and where it ran.
import { count, duration, elapsedMs, moment } from "./format.js";
import { html, useClock } from "./ui.js";

export const hostName = (claim) => `Host ${claim.host}`;

function spansOf({ claims, info, log }) {
  return claims.map((claim, n) => {
    const next = claims[n + 1];
    const events = (next?.events ?? Math.max(info.events, log.events.length)) - (claim.epoch === 1 ? 0 : claim.events);
    return { claim, events, to: next?.claimed_at ?? info.ended_at, colour: `host-${(claim.host - 1) % 4}` };
  });
}

export function Hosts({ run }) {
  const { info } = run;
  useClock(!info.ended_at);
  const spans = spansOf(run);
  const facts = {
    Run: info.id,
    Thread: info.thread_id,
    Sandbox: [info.sandbox, info.sandbox_id, info.sandbox_removed && "(removed)"].filter(Boolean).join(" "),
    Workspace: info.workspace,
    Started: moment(info.created_at),
    Ended: info.ended_at && moment(info.ended_at),
    "Clean-up": info.cleanup_error,
  };
  return html`
    <div class="scroller" tabindex="0" role="region" aria-label="Hosts">
      <div class="content">
        <p class="note">
          ${spans.length > 1 ? `This run has had ${count(spans.length - 1, "takeover")}.` : "One host has driven this run."}
          ${" "}When a host goes, the agent works on, and the next host reads on from the last stored event.
        </p>
        <div class="bar" aria-hidden="true">
          ${spans.map(({ claim, to, colour }) => html`
            <span class=${colour} style=${{ flexGrow: String(1 + elapsedMs(claim.claimed_at, to)) }}>${hostName(claim)}</span>
          `)}
        </div>
        <ol class="timeline">
          ${spans.map(({ claim, to, events, colour }) => html`
            <li class=${colour}>
              <b>${hostName(claim)}</b> ${claim.epoch === 1 ? "started the run" : "took over"}
              ${claim.label && html` <code>${claim.label}</code>`}
              <p class="about">
                <span>${moment(claim.claimed_at)}</span>
                <span>${duration(claim.claimed_at, to)}${to ? "" : " so far"}</span>
                <span>${count(events, "event")}</span>
              </p>
            </li>
          `)}
        </ol>
        <dl class="fields">
          ${Object.entries(facts).map(([name, value]) => value && html`<dt>${name}</dt><dd><pre>${value}</pre></dd>`)}
        </dl>
      </div>
    </div>
  `;
}
