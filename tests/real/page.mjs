// Drives Chromium for tests/e2e/page. Each line of input is a JSON command, and gets one line back.

import { readFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const { chromium } = createRequire(`${process.env.CONVEYOR_TEST_PROGRAMS}/`)("playwright-core");
const browser = await chromium.launch({
  executablePath: process.argv[2],
  args: ["--disable-gpu", "--disable-quic"],
});
const context = await browser.newContext({ viewport: { width: 1360, height: 800 } });
// Under the test's own patience, so that a failure is told in Playwright's words.
context.setDefaultTimeout(50_000);
const page = await context.newPage();

/** Uncaught errors, policy violations, alerts and requests to other hosts. */
const problems = [];
page.on("pageerror", (error) => problems.push(String(error.stack)));
page.on("dialog", (dialog) => problems.push(`alert: ${dialog.message()}`) && dialog.dismiss());
page.on("console", (line) => {
  if (/Content.Security.Policy|Trusted/i.test(line.text())) problems.push(line.text());
});
page.on("request", (request) => {
  const url = request.url();
  if (!/^(blob:)?http:\/\/127\.0\.0\.1:/.test(url)) problems.push(`request: ${url}`);
});

const commands = {
  open: async (url) => (await page.goto(url))?.status(),
  reload: async () => (await page.reload()).status(),
  back: async () => void (await page.goBack()),
  see: (selector) => page.locator(selector).first().waitFor(),
  miss: (selector) => page.locator(selector).first().waitFor({ state: "hidden" }),
  click: (selector) => page.locator(selector).click(),
  fill: (selector, text) => page.locator(selector).fill(text),
  count: (selector) => page.locator(selector).count(),
  type: (text) => page.keyboard.type(text),
  press: (key) => page.keyboard.press(key),
  evaluate: (code) => page.evaluate(code),
  resize: (width, height) => page.setViewportSize({ width, height }),
  problems: () => problems,
  async download(selector) {
    const [file] = await Promise.all([page.waitForEvent("download"), commands.click(selector)]);
    return { name: file.suggestedFilename(), text: await readFile(await file.path(), "utf8") };
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const { id, name, args } = JSON.parse(line);
  try {
    console.log(JSON.stringify({ id, value: await commands[name](...args) }));
  } catch (error) {
    const shown = await page.evaluate("document.body.innerText.slice(0, 4000)").catch(String);
    console.log(JSON.stringify({ id, error: [error.message, ...problems, shown].join("\n") }));
  }
}
await browser.close();
