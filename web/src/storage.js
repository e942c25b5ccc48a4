// What the browser remembers. Storage may be switched off or full, and the page works without it.

/** @typedef {"localStorage" | "sessionStorage"} Shelf */

/** @param {Shelf} shelf @param {string} name */
export function recall(shelf, name) {
  try {
    return window[shelf].getItem(`conveyor.${name}`) ?? "";
  } catch {
    return "";
  }
}

/** An empty value is forgotten. @param {Shelf} shelf @param {string} name @param {string} value */
export function remember(shelf, name, value) {
  try {
    if (value) window[shelf].setItem(`conveyor.${name}`, value);
    else window[shelf].removeItem(`conveyor.${name}`);
  } catch {}
}
