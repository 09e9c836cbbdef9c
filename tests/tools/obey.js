// Answers each line `[name, ...arguments]` of stdin with a line that holds that command's result.
import { createInterface } from "node:readline";

export async function obey(commands) {
  for await (const line of createInterface({ input: process.stdin })) {
    const [name, ...args] = JSON.parse(line);
    process.stdout.write(`${JSON.stringify((await commands[name](...args)) ?? null)}\n`);
  }
  process.exit();
}
