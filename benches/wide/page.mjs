// The page in Chromium. Each view is timed from the action until its content is on the screen.
import { createRequire } from "node:module";
import { thrice } from "./stopwatch.mjs";
import { TOKEN } from "./world.mjs";

const { chromium } = createRequire(`${process.env.CONVEYOR_TEST_PROGRAMS}/`)("playwright-core");

export async function browse(watch, board, { card, session }) {
  const executablePath = board.world.sh("command -v chromium || { echo 'chromium is not installed' >&2; false; }");
  const browser = await chromium.launch({ executablePath, args: ["--disable-gpu"], env: board.world.env });
  const page = await browser.newPage({ viewport: { width: 1360, height: 800 } });
  const shows = ([place, text]) => [...document.querySelectorAll(place)].some((node) => node.textContent.includes(text));
  const view = (name, act, ...seen) =>
    watch.time(`Page: ${name}`, () => act().then(() => page.waitForFunction(shows, seen, { timeout: 120_000 })));
  const go = (hash) => () => page.evaluate((hash) => void (location.hash = hash), hash);
  const click = (selector) => () => page.locator(selector).dispatchEvent("click");

  await thrice(async () => {
    await page.goto("about:blank");
    await view("the board", () => page.goto(`${board.url}/#token=${TOKEN}`), ".tile", "Card");
    await view("a column's next page", click(".column.Open button:has-text('Next')"), ".column.Open .pager", "31–60");
    await view("the filter", () => page.fill("[type=search]", "talk"), ".tile", "Talk");
    await page.fill("[type=search]", "");
    await view("a long chat", go("card=talk"), ".message", "of a long talk");
    await view("the plan", go(`card=${card}&tab=plan`), ".stage", "A step of the plan");
    await view("the diff", go(`card=${card}&tab=diff`), ".diff header", "files");
    await view("the review", go(`card=${card}&tab=review`), ".stage", "Read it.");
    await view("the details", go(`card=${card}&tab=details`), ".stage", "conveyor/build");
    await view("a terminal", go(`card=${card}&tab=${session}`), ".xterm-rows", "20000");
    await view("a new card", click(".bar button"), "dialog", "Create card");
  });
  await browser.close();
}
