// Builds and updates the DOM. Text only ever becomes text nodes, so nothing shown can run.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | boolean | null | undefined | ((event: Event) => unknown)>} attributes
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Reflect.set(node, name, value);
    else if (typeof value === "string") node.setAttribute(name, value);
    else if (value) node.setAttribute(name, "");
  }
  for (const child of nodes(children)) node.append(child);
  return node;
}

/** @param {Child[]} children @returns {Node[]} */
function nodes(children) {
  return children.flatMap((child) => {
    if (Array.isArray(child)) return nodes(child);
    return !child ? [] : typeof child === "string" ? new Text(child) : child;
  });
}

/** @param {Node} node */
const keyOf = (node) => (node instanceof HTMLElement ? node.dataset.key : undefined);

/**
 * Makes `parent` hold `children` with the fewest changes, so that focus, selection, scrolling and
 * open folds outlive an update. A node is matched by its `data-key`, or else by its place.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function patch(parent, ...children) {
  const old = [...parent.childNodes];
  const keyed = new Map(old.map((node) => [keyOf(node), node]));
  const unkeyed = old.filter((node) => !keyOf(node));
  const wanted = nodes(children).map((node) => {
    const match = keyOf(node) ? keyed.get(keyOf(node)) : unkeyed.shift();
    return match?.nodeName === node.nodeName ? morph(match, node) : node;
  });
  const kept = new Set(wanted);
  for (const node of old) if (!kept.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @param {Node} old @param {Node} fresh */
function morph(old, fresh) {
  if (old === fresh) return old;
  if (!(old instanceof HTMLElement && fresh instanceof HTMLElement)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return old;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  old.onclick = fresh.onclick;
  patch(old, ...fresh.childNodes);
  return old;
}

export const isTouch = () => matchMedia("(pointer: coarse)").matches;
