// One Durable Object and one container for each sandbox. Every route needs the bearer token.
//
//   GET    /                             {"runjournal": 1}
//   PUT    /sandboxes/NAME?lifetime=S    start it unless it runs, and have it live at least so long
//   PATCH  /sandboxes/NAME?lifetime=S    only move the deadline
//   POST   /sandboxes/NAME/exec          X-Script-Bytes of script, then its stdin; streams its stdout
//   DELETE /sandboxes/NAME               destroy it
//
// In Sandbox SDK 1.x, starting and running belong to `ctx.container`. The @cloudflare/sandbox package adds
// file transfer, bucket mounts and backups, none of which is needed here, so only its types are used.

import type { Files } from "@cloudflare/sandbox";
import { DurableObject } from "cloudflare:workers";

interface Env {
  SANDBOX: DurableObjectNamespace<Sandbox>;
  INSTANCE: ContainerStartupOptions["instance"];
  RUNJOURNAL_TOKEN?: string;
}

// Work inside a container is not activity, but an alarm is. If the alarms cease, the timeout ends the bill.
const HEARTBEAT_MS = 60_000;
const INACTIVITY_MS = 10 * 60_000;
const START_MS = 90_000;
const MAX_LIFETIME_S = 24 * 3600;
// Linux's limit on one argument.
const MAX_SCRIPT_BYTES = 128 * 1024 - 1;
// Otherwise a command starts in / with only PATH.
const SHELL = { cwd: "/workspace", env: { HOME: "/root" }, stderr: "ignore" } as const;

// The platform tells its reasons only in words.
const NO_ROOM = /no container instance|maximum number of running|account limits/i;
const TOO_FAST = /too many containers/i;
const BAD_IMAGE = /\bimage\b|container exited|not found in the container/i;

class Refusal extends Error {
  constructor(
    readonly status: number,
    readonly code: string,
    message: string,
  ) {
    super(message);
  }
}

const invalid = (message: string) => new Refusal(400, "invalid", message);
const gone = () => new Refusal(410, "gone", "The sandbox is not running.");
const words = (error: unknown) => (error instanceof Error ? error.message : String(error));

function answer(error: unknown): Response {
  const { status, code } = error instanceof Refusal ? error : { status: 503, code: "unavailable" };
  return Response.json({ code, message: words(error) }, { status });
}

async function authorize(request: Request, token?: string) {
  if (!token) throw new Refusal(401, "unauthorized", "The Worker has no RUNJOURNAL_TOKEN secret.");
  // Digests have one length, which the comparison needs.
  const digest = (text: string) => crypto.subtle.digest("SHA-256", new TextEncoder().encode(text));
  const given = await digest(request.headers.get("Authorization") ?? "");
  if (!crypto.subtle.timingSafeEqual(given, await digest(`Bearer ${token}`))) {
    throw new Refusal(401, "unauthorized", "The token is wrong or missing.");
  }
}

function lifetimeMs(url: URL): number {
  const seconds = Number(url.searchParams.get("lifetime"));
  if (seconds > 0 && seconds <= MAX_LIFETIME_S) return Math.ceil(seconds * 1000);
  throw invalid(`lifetime must be above 0 and at most ${MAX_LIFETIME_S} seconds.`);
}

async function scriptAndStdin(request: Request): Promise<[string, Uint8Array]> {
  // Read whole, so that a script that leaves its stdin unread cannot stall the upload.
  const body = new Uint8Array(await request.arrayBuffer());
  const header = request.headers.get("X-Script-Bytes") ?? "";
  if (!/^\d+$/.test(header) || Number(header) > Math.min(body.length, MAX_SCRIPT_BYTES)) {
    throw invalid(`X-Script-Bytes must be a count within the body, and at most ${MAX_SCRIPT_BYTES}.`);
  }
  const script = body.subarray(0, Number(header));
  if (script.includes(0)) throw invalid("The script holds a NUL.");
  try {
    const decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });
    return [decoder.decode(script), body.subarray(script.length)];
  } catch {
    throw invalid("The script is not UTF-8.");
  }
}

export class Sandbox extends DurableObject<Env> {
  private readonly container = this.ctx.container! satisfies ConstructorParameters<typeof Files>[0];
  private queue: Promise<unknown> = Promise.resolve();

  constructor(ctx: DurableObjectState, env: Env) {
    super(ctx, env);
    // The container outlives an eviction or a deploy, and its timeout does not.
    if (this.container.running) {
      void ctx.blockConcurrencyWhile(() => this.container.setInactivityTimeout(INACTIVITY_MS));
    }
  }

  async fetch(request: Request): Promise<Response> {
    const url = new URL(request.url);
    try {
      if (request.method === "POST") return await this.exec(...(await scriptAndStdin(request)));
      await this.inTurn(() => {
        if (request.method === "PUT") return this.start(url.pathname.split("/")[2], lifetimeMs(url));
        return request.method === "PATCH" ? this.extend(lifetimeMs(url)) : this.destroy();
      });
      return new Response(null, { status: 204 });
    } catch (error) {
      return answer(error);
    }
  }

  alarm(): Promise<void> {
    return this.inTurn(async () => {
      // First, because the platform retries a failed alarm only six times.
      await this.ctx.storage.setAlarm(Date.now() + HEARTBEAT_MS);
      const deadline = this.deadline ?? 0;
      await (Date.now() < deadline && (await this.alive()) ? this.keepUntil(deadline) : this.destroy());
    });
  }

  private get deadline() {
    return this.ctx.storage.kv.get<number>("deadline");
  }

  /** Changes to the lifecycle run one at a time. Commands do not wait for them. */
  private inTurn(work: () => Promise<void>): Promise<void> {
    const done = this.queue.then(work);
    this.queue = done.catch(() => {});
    return done;
  }

  private async alive(): Promise<boolean> {
    if (this.deadline === undefined) return false;
    if (this.container.running) return true;
    // `running` also turns false when only the link to the container breaks. A restart makes a new link.
    if (await this.container.inspect()) this.ctx.abort("The link to the container broke.");
    return false;
  }

  private keepUntil(deadline: number): Promise<void> {
    this.ctx.storage.kv.put("deadline", deadline);
    return this.ctx.storage.setAlarm(Math.min(deadline, Date.now() + HEARTBEAT_MS));
  }

  private async start(name: string, lifetime: number) {
    if (await this.alive()) {
      await this.ready();
      // A start that is repeated late must not cut a run short.
      lifetime = Math.max(lifetime, this.deadline! - Date.now());
    } else {
      // In case this object dies before the start is over.
      await this.keepUntil(Date.now() + START_MS);
      try {
        const image = this.container.images.sandbox;
        if (!image) throw new Error('The Worker has no image named "sandbox".');
        const labels = { runjournal: name };
        this.container.start({ image, labels, instance: this.env.INSTANCE, enableInternet: true });
        await this.ready();
      } catch (error) {
        await this.destroy().catch(() => {});
        if (TOO_FAST.test(words(error))) throw new Refusal(429, "rate", words(error));
        if (NO_ROOM.test(words(error))) throw new Refusal(429, "quota", words(error));
        throw BAD_IMAGE.test(words(error)) ? new Refusal(422, "image", words(error)) : error;
      }
    }
    await this.keepUntil(Date.now() + lifetime);
  }

  private async ready() {
    // start() returns at once, and only monitor() tells why it failed.
    const stopped = this.container.monitor().then(() => {
      throw new Error("The container exited as it started.");
    });
    const probe = async () => {
      try {
        await this.container.setInactivityTimeout(INACTIVITY_MS);
        const process = await this.container.exec(["sh", "-c", ":"], { ...SHELL, stdout: "ignore" });
        if (await process.exitCode) throw new Error("The image's sh does not run.");
      } catch (error) {
        // Let monitor() speak first.
        await scheduler.wait(1000);
        throw error;
      }
    };
    let timer = null;
    const late = new Promise((_, reject) => {
      timer = setTimeout(() => reject(new Error("The container did not start in time.")), START_MS);
    });
    try {
      await Promise.race([stopped, probe(), late]);
    } finally {
      clearTimeout(timer);
    }
  }

  private async extend(lifetime: number) {
    if (!(await this.alive())) throw gone();
    await this.keepUntil(Date.now() + lifetime);
  }

  private async exec(script: string, stdin: Uint8Array): Promise<Response> {
    if (!(await this.alive())) throw gone();
    const process = await this.container
      .exec(["sh", "-c", script], { ...SHELL, stdin: stdin.length ? "pipe" : undefined })
      .catch(async (error) => {
        throw (await this.alive()) ? error : gone();
      });
    // Not awaited: the script may write before it reads, or never read.
    const writer = process.stdin?.getWriter();
    writer
      ?.write(stdin)
      .then(() => writer.close())
      .catch(() => {});
    return new Response(process.stdout, { headers: { "Content-Type": "application/octet-stream" } });
  }

  private async destroy() {
    // Over a broken link destroy() would do nothing, and alive() finds that out.
    await this.alive();
    await this.container.destroy();
    await this.ctx.storage.deleteAlarm();
    await this.ctx.storage.deleteAll();
  }
}

export default {
  async fetch(request, env) {
    try {
      await authorize(request, env.RUNJOURNAL_TOKEN);
      const { pathname } = new URL(request.url);
      if (request.method === "GET" && pathname === "/") return Response.json({ runjournal: 1 });
      const [, name, exec] = /^\/sandboxes\/([^/]*)(\/exec)?$/.exec(pathname) ?? [];
      if (name === undefined || !(exec ? ["POST"] : ["PUT", "PATCH", "DELETE"]).includes(request.method)) {
        throw new Refusal(404, "route", "There is no such route.");
      }
      if (!/^[a-z0-9-]{1,63}$/.test(name)) throw invalid("A name is 1 to 63 of a-z, 0-9 and -.");
      return await env.SANDBOX.getByName(name).fetch(request);
    } catch (error) {
      return answer(error);
    }
  },
} satisfies ExportedHandler<Env>;
