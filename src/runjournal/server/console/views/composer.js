// The box for a prompt or a message.
import { newId, post } from "../data/api.js";
import { listing } from "../data/listing.js";
import { go, link } from "../data/session.js";
import { forTab } from "../data/store.js";
import { Problem } from "./parts.js";
import { html, useAction, useLayoutEffect, useRef, useState } from "./ui.js";

const TOUCH = matchMedia("(pointer: coarse)");

export async function startRun(prompt, id, thread_id) {
  const run = await post("runs", { prompt, id, thread_id });
  listing.refresh();
  go(link(run.id));
}

/** `send(text, id)` gets the same id for the same text until it succeeds, so that a retry repeats nothing. */
export function Composer({ draft, label, hint, action, send, focus, disabled }) {
  const key = `draft:${draft}`;
  const [text, setText] = useState(() => forTab.get(key));
  const { busy, error, act } = useAction();
  const box = useRef();
  const attempt = useRef();
  const write = (value) => (setText(value), forTab.set(key, value));
  useLayoutEffect(() => void (focus && box.current.focus()), [focus]);

  function submit(event) {
    event.preventDefault();
    if (disabled || !text.trim()) return;
    if (attempt.current?.text !== text) attempt.current = { text, id: newId() };
    act(async () => {
      await send(text, attempt.current.id);
      attempt.current = null;
      write("");
    });
  }

  function onKeyDown(event) {
    // A phone's keyboard has no other way to a new line.
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing && !TOUCH.matches) submit(event);
  }

  return html`
    <form class="composer" onSubmit=${submit}>
      <${Problem} error=${error} />
      <div class="box">
        <textarea ref=${box} rows="1" aria-label=${label} placeholder=${hint} value=${text} readonly=${busy}
          onInput=${(event) => write(event.target.value)} onKeyDown=${onKeyDown} />
        <button class="primary" disabled=${busy || disabled || !text.trim()}>${action}</button>
      </div>
    </form>
  `;
}
