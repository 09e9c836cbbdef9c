// Small things that several views show.
import { asText } from "../data/log.js";
import { count, revealed, sentence, withoutCodes } from "./format.js";
import { html, useState } from "./ui.js";

const CLAMP = 6000;
const ICONS = {
  back: "M10 3 5 8l5 5",
  fold: "m6 4 4 4-4 4",
  down: "M8 3v10M4 9l4 4 4-4",
  plus: "M8 3v10M3 8h10",
  done: "m3.5 8.5 3 3 6-7",
  failed: "m4 4 8 8M12 4l-8 8",
  theme:
    "M8 5.5a2.5 2.5 0 1 0 0 5a2.5 2.5 0 0 0 0-5M8 1.5v1M8 13.5v1M1.5 8h1M13.5 8h1M3.4 3.4l.7.7M11.9 11.9l.7.7M3.4 12.6l.7-.7M11.9 4.1l.7-.7",
  keys: "M2 4h12v8H2zM5 9.5h6M5 6.7h.01M8 6.7h.01M11 6.7h.01",
};

export const Icon = ({ name, label }) => html`
  <svg class="icon ${name}" viewBox="0 0 16 16" role="img" aria-label=${label} aria-hidden=${!label}>
    <path d=${ICONS[name]} />
  </svg>
`;

export const Spinner = () => html`<span class="spinner" role="img" aria-label="In progress" />`;

export const Status = ({ status }) => html`<span class="status ${status}">${status}</span>`;

// It stays up after an outage has ended, so it speaks of the past.
const UNANSWERED = "No answer came, so this may not have been done. It is safe to try again.";

export const Problem = ({ error }) =>
  error && html`<p class="problem" role="alert">${error.status === 0 ? UNANSWERED : sentence(error.message)}</p>`;

export const Empty = ({ title, children }) => html`
  <div class="empty">
    <h2>${title}</h2>
    ${children}
  </div>
`;

export function Clamped({ text }) {
  const [whole, setWhole] = useState(false);
  const cut = !whole && text.length > CLAMP;
  return html`
    <pre>${withoutCodes(cut ? text.slice(0, CLAMP) : text)}</pre>
    ${cut && html`<button class="link" onClick=${() => setWhole(true)}>
      Show all ${count(text.length, "character")}</button>`}
  `;
}

/** A tool's input by name, with strings as they are, so that commands and code can be read. */
export function Fields({ value, Text = Clamped }) {
  if (!value || typeof value !== "object" || Array.isArray(value))
    return html`<${Text} text=${asText(value)} />`;
  return html`
    <dl class="fields">
      ${Object.entries(value).map(([name, each]) => html`<dt>${revealed(name)}</dt><dd><${Text}
        text=${asText(each)} /></dd>`)}
    </dl>
  `;
}

export const Changes = ({ added, removed }) => html`
  <span class="changes"><ins>+${added}</ins> <del>−${removed}</del></span>
`;
