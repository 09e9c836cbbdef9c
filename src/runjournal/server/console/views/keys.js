// Keyboard shortcuts. None of them answers or stops anything, so a stray key does no harm.
import { go } from "../data/session.js";
import { html, useLayoutEffect } from "./ui.js";

const one = (selector) => document.querySelector(selector);

export const showKeys = () => one("dialog.keys").showModal();

function step(by) {
  const entries = [...document.querySelectorAll("a.entry")];
  const next =
    entries[entries.findIndex((entry) => entry.ariaCurrent === "true") + by] ??
    (by > 0 && !one("a.entry[aria-current=true]") && entries[0]);
  if (!next) return;
  next.focus();
  next.click();
}

function newRun() {
  go("new");
  one(".centred textarea")?.focus();
}

const KEYS = [
  ["j", "Next run", () => step(1)],
  ["k", "Previous run", () => step(-1)],
  ["n", "New run", newRun],
  ["/", "Search the list", () => one(".sidebar [type=search]").focus()],
  ["m", "Write a message", () => one(".composer textarea")?.focus()],
  [
    "a",
    "Go to what waits for you",
    () => (one(".approval") ? one(".approval").focus() : one(".attention")?.click()),
  ],
  ...["Transcript", "Changes", "Hosts", "Events"].map((name, n) => [
    String(n + 1),
    name,
    () => document.querySelectorAll(".tabs a")[n]?.click(),
  ]),
  ["?", "This list", showKeys],
];

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || one("dialog[open]")) return;
  if (event.target.closest("input, textarea, select"))
    return void (event.key === "Escape" && event.target.blur());
  // The browser scrolls what has the focus.
  if (/^(Page|Arrow)(Up|Down)$|^(Home|End)$/.test(event.key) && event.target === document.body)
    one("main .scroller")?.focus();
  const [, , act] = KEYS.find(([key]) => key === event.key) ?? [];
  if (!act) return;
  event.preventDefault();
  act();
}

export function useKeys() {
  useLayoutEffect(() => {
    document.addEventListener("keydown", onKey);
    return () => document.removeEventListener("keydown", onKey);
  }, []);
}

export const KeysHelp = () => html`
  <dialog class="keys" aria-label="Keyboard shortcuts" closedby="any">
    <h2>Keyboard shortcuts</h2>
    <dl>
      ${[...KEYS, ["Esc", "Leave a text field"]].map(([key, meaning]) => html`<dt><kbd>${key}</kbd></dt><dd>
        ${meaning}</dd>`)}
    </dl>
    <form method="dialog"><button>Close</button></form>
  </dialog>
`;
