// Lends Playwright's methods to Python, on the Chromium that its argument names.
import { chromium } from "playwright-core";
import { obey } from "./obey.js";

const args = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
const browser = await chromium.launch({ executablePath: process.argv[2], args });
let page, faults, requests;

const outcome = (work) =>
  work.then(
    (value) => ({ value: value ?? null }),
    (error) => ({ error: String(error) }),
  );

await obey({
  async open(options) {
    page = await browser.newPage(options);
    page.setDefaultTimeout(30_000);
    [faults, requests] = [[], []];
    page.on("pageerror", (error) => faults.push(String(error.stack)));
    page.on("dialog", (dialog) => (faults.push(`dialog: ${dialog.message()}`), dialog.dismiss()));
    page.on(
      "console",
      (line) => /Content.Security.Policy|Trusted/.test(line.text()) && faults.push(line.text()),
    );
    page.on("request", (request) => requests.push(request.url()));
  },
  close: () => page.close().then(() => faults),
  quit: () => browser.close(),
  requests: () => requests,
  page: (method, ...args) =>
    outcome(page[method](...args).then((value) => (method === "evaluate" ? value : null))),
  on: (selector, method, ...args) => outcome(page.locator(selector)[method](...args)),
  async download(selector, path) {
    const [download] = await Promise.all([page.waitForEvent("download"), page.click(selector)]);
    await download.saveAs(path);
    return download.suggestedFilename();
  },
});
