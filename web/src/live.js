// Keeps the page current with one long poll. A browser allows six connections to a host across all
// of its tabs, so an open card waits on this poll too, and a hidden tab holds it only briefly.

import { ask, Refusal } from "./api.js";

/** Longer than the board holds a poll. A connection that is silent for so long is dead. */
const SILENCE = 30_000;
const GLANCE = 1000;
const HIDDEN_REST = 5000;
/** A busy board's news comes in batches, this far apart at least. */
const BREATH = 100;

/** Waits, but no longer than until the person or the network is back. @param {number} time */
function rest(time) {
  const done = new AbortController();
  return new Promise((wake) => {
    setTimeout(wake, time);
    addEventListener("online", wake, { signal: done.signal });
    document.addEventListener("visibilitychange", wake, { signal: done.signal });
  }).then(() => done.abort());
}

/**
 * Returns only when the token is refused.
 * @param {(news: BoardNews, isWhole: boolean) => void} onNews
 * @param {() => void} onOffline
 */
export async function followBoard(onNews, onOffline) {
  for (let after = -1, failures = 0; ; ) {
    const isGlance = document.hidden && after >= 0;
    const signal = AbortSignal.timeout(isGlance ? GLANCE : SILENCE);
    const news = await ask("watchBoard", { after }, signal).catch((error) => ({ error }));
    if (!("error" in news)) {
      onNews(news, after < 0);
      [after, failures] = [Math.max(news.cursor, 0), 0];
      if (!document.hidden) await rest(BREATH);
    } else if (news.error instanceof Refusal && news.error.code === 401) {
      return;
    } else if (isGlance && signal.aborted) {
      await rest(HIDDEN_REST);
    } else {
      onOffline();
      // The board that comes back may be another, so all is asked for again.
      after = -1;
      await rest(Math.min(500 * 2 ** failures++, 8000));
    }
  }
}

/** Runs `work` once at a time. Calls that come meanwhile are served by one more run.
 * @param {() => Promise<void>} work */
export function coalesced(work) {
  let [running, wanted] = [false, false];
  return async () => {
    wanted = true;
    if (running) return;
    running = true;
    try {
      while (wanted) {
        wanted = false;
        await work();
      }
    } finally {
      running = false;
    }
  };
}
