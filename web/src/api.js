// Asks the board. The token travels in a header, never a cookie, so no other site can use it.

export class Refusal extends Error {
  /** @param {string} message @param {number} code 0 when the board gave no answer. */
  constructor(message, code) {
    super(message);
    this.code = code;
  }
}

export const credentials = { token: "" };

/** @param {string} path @param {RequestInit} [options] */
async function send(path, options) {
  if (/[^ -~]/.test(credentials.token)) throw new Refusal("that is not a token", 401);
  const headers = {
    authorization: `Bearer ${credentials.token}`,
    "content-type": "application/json",
  };
  // Relative, so that a proxy may serve the board under a path.
  const reply = await fetch(`.${path}`, { ...options, headers }).catch((error) => {
    throw options?.signal?.aborted ? error : new Refusal("the board can't be reached", 0);
  });
  if (reply.ok) return reply;
  const said = await reply.json().catch(() => ({}));
  throw new Refusal(said.error ?? `the board answered ${reply.status}`, reply.status);
}

/**
 * @template {keyof Replies} Name
 * @param {Name} name @param {object} body @param {AbortSignal} [signal]
 * @returns {Promise<Replies[Name]>}
 */
export async function ask(name, body, signal) {
  return (
    await send(`/api/${name}`, { method: "POST", body: JSON.stringify(body), signal })
  ).json();
}

/** @param {string} path @param {AbortSignal} signal */
export const fileText = async (path, signal) => (await send(path, { signal })).text();

/** A file's bytes under a type of our choosing, since a blob's address has the board's origin.
 * @param {string} path @param {string} type */
export async function fileAddress(path, type) {
  return URL.createObjectURL(new Blob([await (await send(path)).blob()], { type }));
}

/** @param {string} path @param {string} name */
export async function download(path, name) {
  const link = document.createElement("a");
  link.href = await fileAddress(path, "application/octet-stream");
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
