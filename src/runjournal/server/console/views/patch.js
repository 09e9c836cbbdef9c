// The run's patch, as a coloured diff and as a file.
import { request, runPath } from "../data/api.js";
import { parsePatch } from "../data/diff.js";
import { count, sentence } from "./format.js";
import { Changes, Empty, Icon, Spinner } from "./parts.js";
import { html, useEffect, useRef, useState } from "./ui.js";
import { Windowed } from "./windowed.js";

const SHOWN_BYTES = 8 * 2 ** 20;
const SHOWN_LINE = 4000;

async function load(id, signal) {
  // Kept as bytes, since a patch need not be UTF-8 and must still apply.
  const blob = await (await request(runPath(id, "diff"), { signal })).blob();
  return { blob, ...parsePatch(await blob.slice(0, SHOWN_BYTES).text()) };
}

function download(blob, id) {
  const href = URL.createObjectURL(new Blob([blob], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: `${id}.patch` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function Line({ kind, text, before, after, file }) {
  if (file) return html`<h2 class="file"><span>${text}</span><${Changes} ...${file} /></h2>`;
  const shown = text.length > SHOWN_LINE ? `${text.slice(0, SHOWN_LINE)}…` : text;
  return html`<div class="diff ${kind}"><i>${before}</i><i>${after}</i><pre>${shown}</pre></div>`;
}

export function Patch({ run: { id, info } }) {
  const [patch, setPatch] = useState(null);
  const [attempt, setAttempt] = useState(0);
  const reveal = useRef();
  useEffect(() => {
    const loading = new AbortController();
    if (info.ended_at) load(id, loading.signal).then(setPatch, (error) => loading.signal.aborted || setPatch({ error }));
    return () => loading.abort();
  }, [Boolean(info.ended_at), attempt]);

  if (!info.ended_at) return html`<${Empty} title="No patch yet"><p>It is taken when the run ends, also after a failure or a stop.</p><//>`;
  if (!patch) return html`<div class="empty"><${Spinner} /></div>`;
  const { error, blob, files, lines } = patch;
  if (error?.status === 404) return html`<${Empty} title="No patch"><p>${sentence(info.diff_error ?? "none was taken")}</p><//>`;
  if (error) {
    return html`
      <${Empty} title="The patch could not be loaded">
        <p>${sentence(error.message)}</p>
        <button onClick=${() => setAttempt(attempt + 1)}>Try again</button>
      <//>
    `;
  }
  if (!blob.size) return html`<${Empty} title="No changes"><p>The run left its workspace as it found it.</p><//>`;
  function jump({ target }) {
    reveal.current(Number(target.value));
    target.value = "";
  }
  return html`
    <div class="line toolbar">
      <select aria-label="Go to a file" onChange=${jump}>
        <option value="" hidden>${count(files.length, "file")} changed</option>
        ${files.map((file) => html`<option value=${file.line}>${file.name}</option>`)}
      </select>
      <button onClick=${() => download(blob, id)}><${Icon} name="down" /> Download patch</button>
    </div>
    <${Windowed} label="Patch" handle=${reveal} count=${lines.length} height=${(n) => (lines[n].file ? 52 : 20)}
      row=${(n) => html`<${Line} ...${lines[n]} />`}>
      ${blob.size > SHOWN_BYTES && html`<p class="note warning">Only the first 8 MiB are shown. The download has all of it.</p>`}
    <//>
  `;
}
