// The list of runs or threads, with those that wait on top.
import { LIVE, listing } from "../data/listing.js";
import { link, session } from "../data/session.js";
import { forBrowser } from "../data/store.js";
import { age, cost, count, moment, titleOf } from "./format.js";
import { Empty, Icon, Status } from "./parts.js";
import { html, useMemo, useState, useStore } from "./ui.js";
import { Windowed } from "./windowed.js";

const STATUSES = [["", "Any status"], [LIVE, "Active"], ["completed", "Completed"], ["failed", "Failed"], ["cancelled", "Cancelled"]];

/** An entry is a list of runs, newest first. A heading is a string. */
function entriesOf(runs, waiting, search, byThread) {
  const wanted = search.trim().toLowerCase();
  const matches = (run) => !wanted || `${run.title} ${run.id} ${run.thread_id}`.toLowerCase().includes(wanted);
  const onTop = new Set(waiting.map((run) => run.id));
  const groups = new Map();
  for (const run of [...waiting, ...runs.filter((run) => !onTop.has(run.id))]) {
    const key = byThread ? run.thread_id : run.id;
    if (groups.has(key)) groups.get(key).push(run);
    else groups.set(key, [run]);
  }
  const all = [...groups.values()];
  const rest = all.slice(waiting.length).filter((group) => group.some(matches));
  const entries = waiting.length ? ["Waiting for you", ...all.slice(0, waiting.length), ...(rest.length ? ["Recent"] : [])] : [];
  return { entries: entries.concat(rest), found: rest.length };
}

function Entry({ runs }) {
  const [latest] = runs;
  const title = titleOf(runs.at(-1));
  const costs = runs.map((run) => run.usage?.cost_usd).filter((usd) => usd != null);
  return html`
    <a class="entry" href=${link(latest.id)} aria-current=${runs.some((run) => run.id === session.run)}>
      <span class="title" title=${title}>${title}</span>
      <time datetime=${latest.created_at} title=${moment(latest.created_at)}>${age(latest.created_at)}</time>
      <span class="about">
        <${Status} status=${latest.status} />
        <span>${latest.agent}</span>
        ${runs.length > 1 && html`<span>${count(runs.length, "run")}</span>`}
      </span>
      <span class="cost">${costs.length > 0 && cost(costs.reduce((sum, usd) => sum + usd))}</span>
    </a>
  `;
}

function Choice({ name, label, options }) {
  const choose = (event) => listing.filter({ [name]: event.target.value });
  return html`
    <select aria-label=${label} value=${listing.filters[name]} onChange=${choose}>
      ${options.map(([value, text]) => html`<option key=${value} value=${value}>${text}</option>`)}
    </select>
  `;
}

export function Sidebar() {
  const { runs, waiting, next, agents, filters } = useStore(listing);
  const [search, setSearch] = useState("");
  const [unit, setUnit] = useState(forBrowser.get("unit") || "Runs");
  const { entries, found } = useMemo(() => entriesOf(runs ?? [], waiting, search, unit === "Threads"), [runs, waiting, search, unit]);
  const filtered = search || filters.status || filters.agent;
  const clear = () => (setSearch(""), listing.filter({ status: "", agent: "" }));
  const chooseUnit = (name) => (setUnit(name), forBrowser.set("unit", name));
  const isHeading = (n) => typeof entries[n] === "string";
  const row = (n) =>
    isHeading(n) ? html`<h2 key=${entries[n]}>${entries[n]}</h2>` : html`<${Entry} key=${entries[n][0].id} runs=${entries[n]} />`;
  return html`
    <nav class="sidebar" aria-label="Runs">
      <div class="controls">
        <div class="line">
          <div class="switch" role="group" aria-label="List">
            ${["Runs", "Threads"].map((name) => html`<button aria-pressed=${unit === name} onClick=${() => chooseUnit(name)}>${name}</button>`)}
          </div>
          <a class="button primary" href="#new"><${Icon} name="plus" /> New run</a>
        </div>
        <input type="search" aria-label="Search" placeholder="Search titles and ids" value=${search} onInput=${(event) => setSearch(event.target.value)} />
        <div class="line">
          <${Choice} name="status" label="Status" options=${STATUSES} />
          <${Choice} name="agent" label="Agent" options=${[["", "Any agent"], ...agents.map((agent) => [agent, agent])]} />
        </div>
      </div>
      <${Windowed} label="List of runs" count=${entries.length} height=${(n) => (isHeading(n) ? 32 : 58)} row=${row}>
        ${runs && !found && filtered && html`
          <${Empty} title="Nothing matches">
            ${next && html`<p>Only the latest ${count(runs.length, "run")} have been searched.</p>`}
            <button class="link" onClick=${clear}>Clear the filters</button>
          <//>
        `}
        ${runs && !entries.length && !filtered && html`
          <${Empty} title="No runs yet"><p>Start one here, or with <code>runjournal run</code>.</p><//>
        `}
        ${next && html`<button class="older" onClick=${() => listing.loadOlder()}>Load older runs</button>`}
      <//>
    </nav>
  `;
}
