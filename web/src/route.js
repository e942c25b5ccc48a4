// The address: which card and tab are open, and the token that a link may bring.

const fragment = () => new URLSearchParams(location.hash.slice(1));

export function route() {
  const given = fragment();
  return {
    card: given.get("card") ?? "",
    tab: given.get("tab") ?? "",
    file: given.get("file") ?? "",
  };
}

/** @param {string} [card] @param {string} [tab] @param {string} [file] */
export function href(card = "", tab = "", file = "") {
  const parts = Object.entries({ card, tab, file }).filter(([, value]) => value);
  return `#${new URLSearchParams(parts)}`;
}

/** @param {string} [card] @param {string} [tab] */
export function go(card, tab) {
  location.hash = href(card, tab);
}

/** Takes a link's token out of the address, so that it is not bookmarked or passed on. */
export function takeToken() {
  const query = new URLSearchParams(location.search);
  // A token may hold a plus sign, which a form would read as a space.
  const token = (fragment().get("token") ?? query.get("token"))?.replaceAll(" ", "+");
  if (token === undefined) return "";
  const { card, tab } = route();
  history.replaceState(null, "", location.pathname + href(card || (query.get("card") ?? ""), tab));
  return token;
}
