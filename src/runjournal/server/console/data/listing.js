// The list of runs. Each poll reads the newest page and the live runs, however many pages are loaded.
import { get, runPath } from "./api.js";
import { poll } from "./connection.js";
import { Store } from "./store.js";

export const LIVE = "queued,starting,running,waiting,cancelling";
const PAGE = 50;
const OLDER_PAGE = 500;
const POLL_MS = 1500;

class Listing extends Store {
  /** Null until the first answer for these filters. */
  runs = null;
  waiting = [];
  next = null;
  agents = [];
  filters = { status: "", agent: "" };
  refresh = () => {};
  #loading = false;

  start(signal) {
    this.set({ runs: null, waiting: [], agents: [] });
    this.refresh = poll(() => this.#read(), POLL_MS, signal);
  }

  filter(changes) {
    this.set({ filters: { ...this.filters, ...changes }, runs: null, next: null });
    this.refresh();
  }

  find(id) {
    return [...this.waiting, ...(this.runs ?? [])].find((run) => run.id === id);
  }

  async loadOlder() {
    const { filters, next } = this;
    if (!next || this.#loading) return;
    this.#loading = true;
    try {
      const page = await get("runs", { ...filters, before: next, limit: OLDER_PAGE });
      if (filters === this.filters && next === this.next) this.#show([...this.runs, ...page.runs], page.next);
    } catch (error) {
      // The run that ended the last page has been removed. The poll reports any other trouble.
      if (error.status === 400) this.filter({});
    } finally {
      this.#loading = false;
    }
  }

  async #read() {
    const { filters } = this;
    const [head, live] = await Promise.all([
      get("runs", { ...filters, limit: PAGE }),
      get("runs", { status: LIVE, limit: 1000 }),
    ]);
    const fresh = new Map([...live.runs, ...head.runs].map((run) => [run.id, run]));
    const justEnded = live.next ? [] : (this.runs ?? []).filter((run) => !run.ended_at && !fresh.has(run.id));
    for (const { id } of justEnded.slice(0, 5)) {
      fresh.set(id, await get(runPath(id)).catch((error) => (error.status === 404 ? null : Promise.reject(error))));
    }
    const waiting = live.next ? await get("runs", { status: "waiting", limit: 1000 }) : live;
    if (filters !== this.filters) return;
    this.waiting = waiting.runs.filter((run) => run.status === "waiting");
    const joint = head.next ? (this.runs ?? []).findIndex((run) => run.id === head.next) : -1;
    if (joint < 0) return this.#show(head.runs, head.next);
    const older = this.runs
      .slice(joint + 1)
      .map((run) => (fresh.has(run.id) ? fresh.get(run.id) : run))
      .filter((run) => run && (!filters.status || filters.status.includes(run.status)));
    this.#show([...head.runs, ...older], this.next ?? (older.length ? null : head.next));
  }

  #show(runs, next) {
    this.set({ runs, next, agents: [...new Set([...this.agents, ...runs.map((run) => run.agent)])].sort() });
  }
}

export const listing = new Listing();
