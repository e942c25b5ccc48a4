// A window onto a card's chat. It slides, so it is small however long the chat is.

import { ask } from "../api.js";

/** What the board gives at once. */
const PAGE = 200;
const WINDOW = 3 * PAGE;

export class Timeline {
  /** @type {Entry[]} */
  entries = [];
  hasEarlier = false;
  hasLater = false;
  /** Each move starts from where the last one ended. @type {Promise<unknown>} */
  #moves = Promise.resolve();
  #fetch;

  /** @param {string} card @param {AbortSignal} signal */
  constructor(card, signal) {
    /** @param {{ before?: number, after?: number }} range */
    this.#fetch = (range) => ask("timeline", { card, ...range }, signal);
  }

  /** @param {() => Promise<void>} move */
  #inTurn(move) {
    const done = this.#moves.then(move);
    this.#moves = done.catch(() => {});
    return done;
  }

  latest() {
    return this.#inTurn(async () => {
      this.entries = await this.#fetch({});
      [this.hasEarlier, this.hasLater] = [this.entries.length === PAGE, false];
    });
  }

  earlier() {
    return this.#inTurn(async () => {
      const page = await this.#fetch({ before: this.entries[0]?.cursor });
      const all = [...page, ...this.entries];
      this.entries = all.slice(0, WINDOW);
      this.hasEarlier = page.length === PAGE;
      this.hasLater ||= all.length > WINDOW;
    });
  }

  /** @param {boolean} maySlide Whether the oldest lines may go, to make room. */
  later(maySlide) {
    return this.#inTurn(async () => {
      const page = await this.#fetch({ after: this.entries.at(-1)?.cursor ?? 0 });
      const all = [...this.entries, ...page];
      const isOver = all.length > WINDOW;
      this.entries = maySlide ? all.slice(-WINDOW) : all.slice(0, WINDOW);
      this.hasEarlier ||= isOver && maySlide;
      this.hasLater = page.length === PAGE || (isOver && !maySlide);
    });
  }
}
