// The token and the open view. Both come from the fragment, which no request carries.
import { Store, forTab } from "./store.js";

export const session = new Store();
session.set({ token: forTab.get("token"), refused: false });

export function signIn(token) {
  // No header can carry anything else, and no server has such a token.
  const usable = /^[!-~]*$/.test(token) ? token : "?";
  forTab.set("token", usable);
  session.set({ token: usable, refused: false });
}

export function link(run, tab) {
  return `#${new URLSearchParams(tab ? { run, tab } : { run })}`;
}

export function go(fragment) {
  location.hash = fragment;
}

function read() {
  const given = new URLSearchParams(location.hash.slice(1));
  if (given.has("token")) {
    // A token has no spaces, so each was a plus sign.
    signIn(given.get("token").replaceAll(" ", "+"));
    given.delete("token");
    const rest = String(given);
    history.replaceState(null, "", location.pathname + location.search + (rest && `#${rest}`));
  }
  session.set({ run: given.get("run"), tab: given.get("tab") ?? "", composing: given.has("new") });
}

addEventListener("hashchange", read);
read();
