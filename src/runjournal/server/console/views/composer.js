// The box for a prompt or a message.
import { newId, post, runPath } from "../data/api.js";
import { listing } from "../data/listing.js";
import { go, link } from "../data/session.js";
import { forTab } from "../data/store.js";
import { Problem } from "./parts.js";
import { html, useAction, useLayoutEffect, useRef, useState } from "./ui.js";

const TOUCH = matchMedia("(pointer: coarse)");
// The box of a run that was just started takes the focus, or what is typed next would be shortcuts.
let started = false;

async function send({ text, id, to }) {
  if (to.run) return post(runPath(to.run, "messages"), { text, id });
  const run = await post("runs", { prompt: text, id, thread_id: to.thread });
  listing.refresh();
  started = !TOUCH.matches;
  go(link(run.id));
}

/** A text whose answer was lost goes again with its id and to its place, so that nothing is done twice. */
async function sendOnce(key, text, to) {
  const earlier = JSON.parse(forTab.get(key) || "null");
  const again = earlier?.text === text;
  const attempt = again ? earlier : { text, id: newId(), to };
  forTab.set(key, JSON.stringify(attempt));
  try {
    await send(attempt);
  } catch (error) {
    if (!again || error.code !== "not-listening") throw error;
    // It never arrived there.
    forTab.set(key, "");
    return sendOnce(key, text, to);
  }
  forTab.set(key, "");
}

/** `to` names a `run` to message, or a `thread` to start a run in, or neither. */
export function Composer({ draft, label, hint, action, to = {}, focus, disabled }) {
  const key = `draft:${draft}`;
  const [text, setText] = useState(() => forTab.get(key));
  const { busy, error, act } = useAction();
  const box = useRef();
  const write = (value) => (setText(value), forTab.set(key, value));
  useLayoutEffect(() => {
    if (focus || started) box.current.focus();
    started = false;
  }, [focus]);

  function submit(event) {
    event.preventDefault();
    if (disabled || !text.trim()) return;
    act(async () => {
      await sendOnce(`attempt:${draft}`, text, to);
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
