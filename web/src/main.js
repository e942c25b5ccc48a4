// Finds a token that the board takes, and shows the board for as long as it does.

import { credentials } from "./api.js";
import { mountApp } from "./app.js";
import { followBoard } from "./live.js";
import { takeToken } from "./route.js";
import { signIn } from "./signin.js";
import { recall, remember } from "./storage.js";

/** Returns once the token is refused. @param {string} token */
async function work(token) {
  credentials.token = token;
  const closed = new AbortController();
  const app = mountApp(closed.signal);
  await followBoard((news, isWhole) => {
    // Only a token that works is kept, so a link with a bad one signs no one out.
    if (isWhole) remember("localStorage", "token", token);
    app.show(news, isWhole);
  }, app.showOffline);
  closed.abort();
  if (recall("localStorage", "token") === token) remember("localStorage", "token", "");
}

async function main() {
  // A link that is pasted over the open page changes only the fragment.
  addEventListener("hashchange", () => /[#&]token=/.test(location.hash) && location.reload());
  const known = [...new Set([takeToken(), recall("localStorage", "token")])].filter(Boolean);
  for (const token of known) await work(token);
  for (let wasRefused = known.length > 0; ; wasRefused = true) await work(await signIn(wasRefused));
}

main();
