// The run's events as they are stored.
import { asText } from "../data/log.js";
import { count } from "./format.js";
import { Clamped, Empty } from "./parts.js";
import { html, useMemo, useRedraw, useState } from "./ui.js";
import { Windowed } from "./windowed.js";

// The server writes the type first.
const TYPE = /^\{"type":"(\w+)",?/;

/** Each call searches only the events that are new since the last. */
function matcher(events, search) {
  const wanted = search.toLowerCase();
  const found = [];
  let seq = 0;
  return () => {
    for (; seq < events.length; seq++) if (!wanted || events[seq].data.toLowerCase().includes(wanted)) found.push(seq);
    return found;
  };
}

function Event({ seq, event }) {
  const redraw = useRedraw();
  const [head, type] = TYPE.exec(event.data) ?? ["", ""];
  return html`
    <div class="event">
      <button class="fold-line" aria-expanded=${Boolean(event.open)} onClick=${() => ((event.open = !event.open), redraw())}>
        <span class="seq">${seq}</span><b>${type}</b><span class="gist">${event.data.slice(head.length, -1).slice(0, 300)}</span>
      </button>
      ${event.open && html`<div class="call"><${Clamped} text="id: ${event.id}${"\n"}${asText(JSON.parse(event.data))}" /></div>`}
    </div>
  `;
}

export function Events({ run: { log } }) {
  const [search, setSearch] = useState("");
  const found = useMemo(() => matcher(log.events, search), [log, search])();
  if (log.fromTranscript) return html`<${Empty} title="The events have been pruned"><p>The transcript and the patch remain.</p><//>`;
  return html`
    <div class="line toolbar">
      <input type="search" aria-label="Filter events" placeholder="Filter by type or text" value=${search}
        onInput=${(event) => setSearch(event.target.value)} />
      <span class="note">${count(found.length, "event")}</span>
    </div>
    <${Windowed} key=${search} label="Events" follow count=${found.length} height=${() => 26}
      row=${(n) => html`<${Event} key=${found[n]} seq=${found[n]} event=${log.events[found[n]]} />`} />
  `;
}
