// Folds a run's events into a tree of items, and flattens that into rows. No I/O.
import { Pieces } from "./pieces.js";

// Custom events whose texts run together into one block, by its title.
const OUTPUT = new Map([
  ["agent.output", "Output"],
  ["agent.stderr", "Standard error"],
  ["setup.output", "Setup output"],
  ["sandbox.progress", "Sandbox"],
]);
const NOTED = new Set([
  "agent.retry",
  "agent.error",
  "permission.denied",
  "journal.skipped",
  "event.cut",
  "file.changed",
]);

export const asText = (value) => (typeof value === "string" ? value : (JSON.stringify(value, null, 2) ?? ""));

function contentText(content) {
  return Array.isArray(content)
    ? content.map((part) => part.text ?? `[${part.type}]`).join("\n")
    : asText(content);
}

export class Log {
  /** Each event as it came, `{id, data}`. */
  events = [];
  items = [];
  /** RUN_FINISHED or RUN_ERROR. */
  end = null;
  fromTranscript = false;
  model = "";
  /** Counts the events after which the run's record is worth reading again. */
  turningPoints = 0;
  // By kind and id. An agent chooses some of the ids, so this is no plain object.
  #named = new Map();

  add(stored) {
    this.#fold(JSON.parse(stored.data));
    this.events.push(stored);
  }

  /** For a pruned run, which has only these left. */
  addTranscript(messages) {
    this.fromTranscript = true;
    for (const { id, role, content, toolCalls, toolCallId, error, subagentRunId } of messages) {
      if (role === "tool") {
        this.#update("tool", toolCallId, { result: contentText(content), failed: Boolean(error) });
      } else if (content) {
        const item = this.#begin({ subagentRunId }, role === "reasoning" ? role : "text", id, {
          role,
          body: new Pieces(),
        });
        item.body.add(contentText(content));
        item.done = true;
      }
      for (const call of toolCalls ?? []) {
        this.#begin({ subagentRunId }, "tool", call.id, {
          name: call.function.name,
          args: call.function.arguments,
        });
      }
    }
  }

  #fold(event) {
    const { messageId, toolCallId, subagentRunId } = event;
    switch (event.type) {
      case "TEXT_MESSAGE_CONTENT":
        return this.#get("text", messageId)?.body.add(event.delta);
      case "REASONING_MESSAGE_CONTENT":
        return this.#get("reasoning", messageId)?.body.add(event.delta);
      case "TEXT_MESSAGE_START":
        return this.#begin(event, "text", messageId, { role: event.role ?? "assistant", body: new Pieces() });
      case "REASONING_MESSAGE_START":
        return this.#begin(event, "reasoning", messageId, { body: new Pieces() });
      case "TEXT_MESSAGE_END":
        return this.#update("text", messageId, { done: true });
      case "REASONING_MESSAGE_END":
        return this.#update("reasoning", messageId, { done: true });
      case "TOOL_CALL_START":
        return this.#begin(event, "tool", toolCallId, { name: event.toolCallName, args: "" });
      case "TOOL_CALL_ARGS":
        return this.#update("tool", toolCallId, { args: this.#get("tool", toolCallId)?.args + event.delta });
      case "TOOL_CALL_RESULT": {
        const failed = event.metadata?.tanstack?.state === "output-error";
        return this.#update("tool", toolCallId, { result: contentText(event.content), failed });
      }
      case "SUBAGENT_STARTED": {
        const fields = { name: event.name, description: event.description, items: [], open: true };
        return this.#begin({ subagentRunId: event.parentSubagentRunId }, "subagent", subagentRunId, fields);
      }
      case "SUBAGENT_FINISHED":
      case "SUBAGENT_ERROR":
        return this.#update("subagent", subagentRunId, { done: true, error: event.message });
      case "STEP_STARTED":
        return this.#begin(event, "step", event.stepName, { name: event.stepName });
      case "STEP_FINISHED":
        return this.#update("step", event.stepName, { done: true });
      case "RUN_FINISHED":
      case "RUN_ERROR":
        this.turningPoints++;
        this.end = event;
        return;
      case "CUSTOM":
        return this.#custom(event, event.name, event.value ?? {});
    }
  }

  #custom(event, name, value) {
    if (OUTPUT.has(name)) {
      const title = OUTPUT.get(name);
      const last = this.#siblings(event).at(-1);
      const item =
        last?.title === title
          ? last
          : this.#begin(event, "output", null, { title, body: new Pieces(), open: true });
      const text = asText(value.text);
      item.body.add(text.endsWith("\n") ? text : `${text}\n`);
    } else if (NOTED.has(name)) {
      this.#begin(event, "note", null, { name, value });
    } else if (name === "agent.plan" || name === "codex.todo-list") {
      this.#begin(event, "plan", null, { entries: value.entries ?? value.items });
    } else if (name === "approval.requested") {
      this.turningPoints++;
      this.#begin(event, "asked", asText(value.approvalId), { asked: value });
    } else if (name === "approval.resolved") {
      this.turningPoints++;
      this.#update("asked", asText(value.approvalId), { answer: value });
    } else if (name === "message.abandoned") {
      for (const kind of ["text", "reasoning"])
        this.#update(kind, asText(value.messageId), { abandoned: true });
    } else if (name === "tool.abandoned") {
      this.#update("tool", asText(value.toolCallId), { abandoned: true });
    } else if (name.endsWith(".session-id") && value.model) {
      this.model = asText(value.model);
    }
  }

  #get(kind, id) {
    return this.#named.get(`${kind} ${id}`);
  }

  #update(kind, id, fields) {
    Object.assign(this.#get(kind, id) ?? {}, fields);
  }

  #siblings({ subagentRunId }) {
    return (subagentRunId && this.#get("subagent", subagentRunId)?.items) || this.items;
  }

  #begin(event, kind, id, fields) {
    const item = { kind, seq: this.events.length, ...fields };
    if (id !== null) this.#named.set(`${kind} ${id}`, item);
    this.#siblings(event).push(item);
    return item;
  }
}

/** `{item, depth, piece?, last?}` for all that is not folded away. `extras` are placed by their `seq`. */
export function rowsOf(items, extras = [], depth = 0, rows = []) {
  let extra = 0;
  const extrasUpTo = (seq) => {
    while (extras[extra]?.seq <= seq) rows.push({ item: extras[extra++], depth });
  };
  for (const item of items) {
    extrasUpTo(item.seq);
    if (item.abandoned) continue;
    if (item.kind !== "text") rows.push({ item, depth });
    if (item.body && (item.kind === "text" || item.open)) {
      const pieces = item.body.settled();
      for (const piece of pieces)
        if (piece.text) rows.push({ item, depth, piece, last: piece === pieces.at(-1) });
    }
    if (item.items && item.open) rowsOf(item.items, [], depth + 1, rows);
  }
  extrasUpTo(Infinity);
  return rows;
}
