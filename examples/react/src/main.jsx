import { StrictMode, useState } from "react";
import { createRoot } from "react-dom/client";
import { Chat } from "./Chat.jsx";
import "./style.css";

const SERVER = import.meta.env.VITE_RUNJOURNAL_URL ?? "http://127.0.0.1:8420";

// The thread stays in the URL, so a reload finds it. A token moves from there to this tab's storage.
const url = new URL(location);
const threadId = url.searchParams.get("thread") || crypto.randomUUID();
const linked = url.hash.match(/^#token=(.+)/);
if (linked) sessionStorage.setItem("token", decodeURIComponent(linked[1]));
history.replaceState(null, "", `?${new URLSearchParams({ thread: threadId })}`);

function App() {
  const [token, setToken] = useState(sessionStorage.getItem("token"));

  function keep(value) {
    sessionStorage.setItem("token", value);
    setToken(value);
  }

  return (
    <>
      <header>
        <h1>runjournal</h1>
        {token && <a href="?">New thread</a>}
        {token && <button onClick={() => keep("")}>Change token</button>}
      </header>
      {token ? (
        <Chat server={SERVER} token={token} threadId={threadId} />
      ) : (
        <form action={(form) => keep(form.get("token").trim())}>
          <input name="token" type="password" aria-label="Token" placeholder={`The token of ${SERVER}`} required />
          <button>Connect</button>
        </form>
      )}
    </>
  );
}

createRoot(document.getElementById("root")).render(
  <StrictMode>
    <App />
  </StrictMode>,
);
