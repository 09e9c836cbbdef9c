// The page: the list beside the open run, or the form that asks for a token.
import { connection, wakeAll } from "../data/connection.js";
import { listing } from "../data/listing.js";
import { go, link, session, signIn } from "../data/session.js";
import { forBrowser } from "../data/store.js";
import { Composer } from "./composer.js";
import { sentence, titleOf } from "./format.js";
import { KeysHelp, showKeys, useKeys } from "./keys.js";
import { Icon } from "./parts.js";
import { RunView } from "./run.js";
import { Sidebar } from "./sidebar.js";
import { html, useEffect, useLayoutEffect, useRunning, useState, useStore } from "./ui.js";

const THEMES = ["", "light", "dark"];
const STATES = { connecting: "Connecting", live: "Live", reconnecting: "Reconnecting" };

export function App() {
  const { refused, token } = useStore(session);
  const [theme, setTheme] = useState(forBrowser.get("theme"));
  useLayoutEffect(() => {
    document.documentElement.dataset.theme = theme;
    forBrowser.set("theme", theme);
  }, [theme]);
  const nextTheme = () => setTheme(THEMES[(THEMES.indexOf(theme) + 1) % THEMES.length]);
  return refused
    ? html`<${SignIn} />`
    : html`<${Console} key=${token} theme=${theme} nextTheme=${nextTheme} />`;
}

function Console({ theme, nextTheme }) {
  const { run, tab, composing } = session;
  useKeys();
  return html`
    <div class="console ${run || composing ? "on-main" : "on-list"}">
      <header class="top">
        <a class="brand" href="#"><img src="console/icon.svg" alt="" />runjournal</a>
        <${Attention} />
        <${ConnectionState} />
        <button class="quiet wide-only" aria-label="Keyboard shortcuts" title="Keyboard shortcuts"
          onClick=${showKeys}>
          <${Icon} name="keys" />
        </button>
        <button class="quiet" aria-label="Theme: ${theme || "system"}" title="Theme: ${theme || "system"}"
          onClick=${nextTheme}>
          <${Icon} name="theme" />
        </button>
      </header>
      <${Outage} />
      <${Sidebar} />
      <main>${run ? html`<${RunView} key=${run} id=${run} tab=${tab} />` : html`<${NewRun}
        focus=${composing} />`}</main>
      <${KeysHelp} />
    </div>
  `;
}

/** Says in the bar and in the tab's title how many runs wait, for a page that is left in the background. */
function Attention() {
  const { waiting } = useRunning(listing);
  const open = listing.find(session.run);
  const title = `${waiting.length ? `(${waiting.length}) ` : ""}${open ? `${titleOf(open)} · ` : ""}runjournal`;
  useEffect(() => void (document.title = title), [title]);
  const first = waiting.find((run) => run.id !== session.run) ?? waiting[0];
  return first && html`<a class="attention" href=${link(first.id)}>${waiting.length} waiting</a>`;
}

function ConnectionState() {
  const { state } = useStore(connection);
  return html`<span class="connection ${state}" role="status">${STATES[state]}</span>`;
}

function Outage() {
  const { state, reason } = useStore(connection);
  if (state !== "reconnecting") return null;
  return html`
    <p class="outage">
      ${sentence(reason)} Agents work on, and this page will pick up where it stopped.${" "}
      <button class="link" onClick=${wakeAll}>Try now</button>
    </p>
  `;
}

function NewRun({ focus }) {
  return html`
    <div class="centred">
      <a class="narrow-only" href="#">All runs</a>
      <h1>Start a run</h1>
      <p>The agent works on if you close this page, or if the server restarts.</p>
      <${Composer} draft="new" label="Prompt" hint="What should the agent do?" action="Start" focus=${focus} />
    </div>
  `;
}

function SignIn() {
  function submit(event) {
    event.preventDefault();
    const given = event.target.elements.token.value.trim();
    // The whole link will do too.
    if (given.includes("#token=")) go(given.slice(given.indexOf("#")));
    else signIn(given);
  }
  return html`
    <form class="centred sign-in" onSubmit=${submit}>
      <span class="brand"><img src="console/icon.svg" alt="" />runjournal</span>
      <h1>Sign in</h1>
      ${session.token && html`<p class="problem" role="alert">The server refused that token.</p>`}
      <p>
        Open the link that <code>runjournal serve</code> printed, or paste the server's token. It is kept for this tab
        only.
      </p>
      <div class="line">
        <input name="token" type="password" aria-label="Token" placeholder="Token"
          autocomplete="off" autofocus required />
        <button class="primary">Sign in</button>
      </div>
      <p>
        If this console is part of another app, sign in there and${" "}
        <button type="button" class="link" onClick=${() => signIn("")}>try again</button>.
      </p>
    </form>
  `;
}
