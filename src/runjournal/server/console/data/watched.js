// All that is known of the open run, kept up to date.
import { get, runPath } from "./api.js";
import { poll } from "./connection.js";
import { listing } from "./listing.js";
import { Log } from "./log.js";
import { Store } from "./store.js";
import { follow } from "./stream.js";

const POLL_MS = 2000;
// While a backlog comes in, drawing it would only slow that down.
const BACKLOG_EVENTS = 500;
// Each drawing walks all rows, so a long run is not drawn at every frame either.
const LONG_EVENTS = 30_000;
const BACKLOG_DRAW_MS = 200;

export class Watched extends Store {
  log = new Log();
  prompt = null;
  /** The runs of its thread, oldest first. */
  turns = [];
  claims = [];
  approvals = [];
  /** Why it cannot be shown. */
  problem = null;
  refresh = () => {};
  #drawing = false;

  constructor(id) {
    super();
    this.id = id;
    this.info = listing.find(id) ?? null;
  }

  start(signal) {
    this.refresh = poll(() => this.#read(), POLL_MS, signal);
    this.#follow(signal);
  }

  async #follow(signal) {
    try {
      const isBehind = () => this.info?.events > this.log.events.length;
      await follow(this.id, (events) => this.#take(events), isBehind, signal);
    } catch (error) {
      if (error.code === "invalid-event-id") {
        this.set({ log: new Log(), info: null, prompt: null, claims: [] });
        return this.#follow(signal);
      }
      // The poll reads the transcript of a pruned run.
      if (error.code !== "events-pruned") this.set({ problem: error });
    }
  }

  #take(events) {
    const { log } = this;
    const before = log.turningPoints;
    for (const event of events) log.add(event);
    if (log.turningPoints !== before || this.info?.status === "starting") {
      this.refresh();
      listing.refresh();
    }
    if (log.end) this.set({});
    else this.#drawSoon(events.length > BACKLOG_EVENTS || log.events.length > LONG_EVENTS);
    return Boolean(log.end);
  }

  #drawSoon(backlog) {
    if (this.#drawing) return;
    this.#drawing = true;
    const draw = () => {
      this.#drawing = false;
      this.set({});
    };
    if (backlog) setTimeout(draw, BACKLOG_DRAW_MS);
    else requestAnimationFrame(draw);
  }

  async #read() {
    if (this.problem) return;
    try {
      await this.#readRecord();
    } catch (error) {
      if (error.code !== "unknown-run" && error.code !== "invalid-request") throw error;
      this.set({ problem: error });
    }
  }

  async #readRecord() {
    const path = runPath(this.id);
    if (!this.info) this.set({ info: await get(path) });
    if (this.prompt === null) this.set({ prompt: (await get(`${path}/prompt`)).text });
    // The list is the cheaper way to a run's record, since it leaves out the last message.
    const turns = (await get("runs", { thread_id: this.info.thread_id })).runs.reverse();
    let info = turns.find((run) => run.id === this.info.id);
    if (!info || info.status === "waiting") info = await get(path);
    this.set({ info, turns, approvals: info.approvals ?? [] });
    if (this.claims.at(-1)?.epoch !== info.epoch) this.set(await get(`${path}/claims`));
    if (info.pruned && !this.log.end && !this.log.fromTranscript) {
      const log = new Log();
      log.addTranscript((await get(`${path}/transcript`)).messages.slice(this.prompt ? 1 : 0));
      this.set({ log });
    }
  }
}
