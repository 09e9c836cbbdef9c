// Runs in workerd around the real Worker, and gives its Durable Object a `ctx.container` whose other end is
// cloudflare_standin.py. The checks and their words are those of workerd's src/workerd/api/container.c++.

import { Sandbox as Real } from "worker.js";

export { default } from "worker.js";

const realNow = Date.now;
let skew = 0;
Date.now = () => realNow() + skew;

class Container {
  #call;
  #starting;

  constructor(call, images) {
    this.#call = call;
    this.images = images;
  }

  #require(method) {
    if (!this.running) throw new Error(`${method}() cannot be called on a container that is not running.`);
  }

  // It returns at once, with `running` true. A failure shows later, in monitor().
  start(options) {
    if (this.running) throw new Error("start() cannot be called on a container that is already running.");
    if (!/^(lite|standard-[1-4])$/.test(options.instance ?? "lite")) {
      throw new TypeError("Invalid container instance type.");
    }
    for (const [name, value] of Object.entries(options.labels ?? {})) {
      if (name.length > 16 || value.length > 64) throw new Error("A label is too long.");
    }
    this.running = true;
    this.#starting = this.#call("start", options);
  }

  monitor() {
    this.#require("monitor");
    return this.#later("monitor").finally(() => (this.running = false));
  }

  async inspect() {
    return (await this.#later("inspect")).json();
  }

  async destroy() {
    if (!this.running) return;
    await this.#later("destroy");
    this.running = false;
  }

  async setInactivityTimeout(ms) {
    await this.#later("timeout", { ms });
  }

  async exec(cmd, { stdin, stdout = "pipe", stderr = "pipe", cwd, env, ...rest } = {}) {
    this.#require("exec");
    if (stderr !== "ignore" || (stdin ?? "pipe") !== "pipe" || Object.keys(rest).length) {
      throw new Error("The stand-in lacks one of these options.");
    }
    const answer = await this.#later("exec", { cmd, cwd, env, stdin, stdout });
    const pid = Number(answer.headers.get("pid"));
    const call = this.#call;
    const sink = { write: (bytes) => call("write", { pid }, bytes), close: () => call("close", { pid }) };
    return {
      stdin: stdin ? new WritableStream(sink) : null,
      stdout: stdout === "pipe" ? answer.body : null,
      get exitCode() {
        return call("wait", { pid }).then((ended) => ended.json());
      },
    };
  }

  // Calls reach the platform in order, so each waits for a start.
  async #later(...call) {
    await this.#starting;
    return this.#call(...call);
  }
}

// Tells the platform when the object is active, and builds the real one anew when it has been evicted.
export class Sandbox {
  #life = crypto.randomUUID();
  #epoch;
  #real;

  constructor(ctx, env) {
    this.ctx = ctx;
    this.env = env;
  }

  #call = async (verb, options = {}, bytes = "") => {
    const url = `http://platform/_platform/${verb}/${this.ctx.id.name}`;
    const body = new Blob([JSON.stringify(options), "\n", bytes]);
    const answer = await this.env.PLATFORM.fetch(url, { method: "POST", body });
    if (!answer.ok) throw new Error(await answer.text());
    return answer;
  };

  async #active(work) {
    const event = crypto.randomUUID();
    const state = await (await this.#call("enter", { life: this.#life, event })).json();
    try {
      skew = Math.max(skew, state.skew);
      if (state.epoch !== this.#epoch) {
        const value = Object.assign(new Container(this.#call, this.env.IMAGES), { running: state.running });
        Object.defineProperty(this.ctx, "container", { value, configurable: true });
        [this.#epoch, this.#real] = [state.epoch, new Real(this.ctx, this.env)];
      }
      if (state.ended) this.ctx.container.running = false;
      return await work(this.#real);
    } finally {
      const { storage } = this.ctx;
      await this.#call("leave", { event, alarm: await storage.getAlarm(), stored: [...storage.kv.list()] });
    }
  }

  async fetch(request) {
    if (request.url !== "http://alarm/") return this.#active((real) => real.fetch(request));
    await this.ctx.storage.deleteAlarm();
    await this.alarm();
    return new Response();
  }

  alarm() {
    return this.#active((real) => real.alarm());
  }
}

// workerd's alarms follow the real clock. Once the stand-in's is ahead of that, it rings them through here.
export const ring = {
  fetch: (request, env) => env.SANDBOX.getByName(request.headers.get("name")).fetch("http://alarm/"),
};
