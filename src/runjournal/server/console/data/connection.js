// Whether the server answers, and the loops that keep asking.
import { Store } from "./store.js";

const HIDDEN_MS = 5000;
const RETRY_MS = 1000;

class Connection extends Store {
  state = "connecting";
  reason = "";
  #failing = new Map();

  /** `source` is a loop. The state is `live` while none of them has an error. */
  report(source, error) {
    const recovered = !error && this.#failing.has(source);
    if (error) this.#failing.set(source, error.message);
    else this.#failing.delete(source);
    const [reason = ""] = this.#failing.values();
    const state = this.#failing.size ? "reconnecting" : "live";
    if (state !== this.state || reason !== this.reason) this.set({ state, reason });
    if (recovered) wakeAll();
  }

  forget(source) {
    if (this.#failing.has(source)) this.report(source, null);
  }
}

export const connection = new Connection();

const sleepers = new Set();

export function wakeAll() {
  for (const wake of [...sleepers]) wake();
}

/** Ends early when there is a reason to think that asking again is worthwhile. */
export function pause(ms) {
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      sleepers.delete(wake);
      resolve();
    };
    const timer = setTimeout(wake, ms);
    sleepers.add(wake);
  });
}

/** Calls `step` until `signal` aborts, one call at a time. Returns a function that asks for one now. */
export function poll(step, everyMs, signal) {
  let hurry = () => {};
  (async () => {
    while (!signal.aborted) {
      const hurried = new Promise((resolve) => (hurry = resolve));
      const error = await step().then(() => null, (error) => error);
      if (!signal.aborted) connection.report(step, error);
      await Promise.race([hurried, pause(document.hidden ? HIDDEN_MS : error ? RETRY_MS : everyMs)]);
    }
  })();
  signal.addEventListener("abort", () => connection.forget(step));
  return () => hurry();
}

addEventListener("online", wakeAll);
document.addEventListener("visibilitychange", () => document.hidden || wakeAll());
