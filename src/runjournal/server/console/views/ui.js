// Preact and htm for the views, and the hooks that they share.
import { useEffect, useLayoutEffect, useReducer, useState } from "../vendor/hooks.js";
import htm from "../vendor/htm.js";
import { h } from "../vendor/preact.js";

export { useEffect, useErrorBoundary, useLayoutEffect, useMemo, useRef, useState } from "../vendor/hooks.js";
export { Component, render } from "../vendor/preact.js";

export const html = htm.bind(h);

export function useRedraw() {
  const [, dispatch] = useReducer((count) => count + 1, 0);
  return dispatch;
}

export function useStore(store) {
  const redraw = useRedraw();
  useLayoutEffect(() => store.subscribe(redraw), [store]);
  return store;
}

/** Runs `source.start(signal)` for as long as the view is there. */
export function useRunning(source) {
  useLayoutEffect(() => {
    const running = new AbortController();
    source.start(running.signal);
    return () => running.abort();
  }, [source]);
  return useStore(source);
}

/** Redraws each second while `active`. */
export function useClock(active) {
  const redraw = useRedraw();
  useEffect(() => {
    const timer = active && setInterval(() => document.hidden || redraw(), 1000);
    return () => clearInterval(timer);
  }, [active]);
}

/** For a button: `act(work)` runs one request at a time, and keeps its error. */
export function useAction() {
  const [{ busy, error }, setState] = useState({});
  async function act(work) {
    if (busy) return;
    setState({ busy: true });
    setState(await work().then(() => ({}), (error) => ({ error })));
  }
  return { busy, error, act };
}
