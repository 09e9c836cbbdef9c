// Drives the Chromium that its argument names. Each line of stdin is a JSON list of an action and
// its arguments, and is answered by a line of `{value}` or `{error}`.
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";

const args = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
const browser = await chromium.launch({ executablePath: process.argv[2], args });
let page, uncaught;

const actions = {
  async open() {
    page = await browser.newPage();
    uncaught = [];
    page.on("pageerror", (error) => uncaught.push(String(error)));
  },
  close: () => page.close().then(() => uncaught),
  goto: async (url) => void (await page.goto(url)),
  reload: async () => void (await page.reload()),
  url: () => page.url(),
  fill: (label, text) => page.getByLabel(label).fill(text),
  click: (name) => page.getByRole("button", { name }).click(),
  enabled: (name) => page.getByRole("button", { name }).isEnabled(),
  texts: (selector) => page.locator(selector).allTextContents(),
  // `source` is a function, which is called in the page.
  call: (source, ...args) => page.evaluate(`(${source})(...${JSON.stringify(args)})`),
};

for await (const line of createInterface({ input: process.stdin })) {
  const [action, ...args] = JSON.parse(line);
  try {
    console.log(JSON.stringify({ value: (await actions[action](...args)) ?? null }));
  } catch (error) {
    console.log(JSON.stringify({ error: String(error) }));
  }
}
await browser.close();
