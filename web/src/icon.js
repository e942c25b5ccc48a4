// The browser tab's icon, which turns amber while a card needs a person.

import { h } from "./dom.js";

const link = h("link", { rel: "icon" });
const addresses = ["#6f6d66", "#e08a00"].map((colour) => {
  const bars = [
    [5, 14],
    [13, 28],
    [21, 21],
  ].map(([y, width]) => `<rect x="2" y="${y}" width="${width}" height="6" rx="2"/>`);
  const picture = `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 32 32" fill="${colour}">${bars.join("")}</svg>`;
  return URL.createObjectURL(new Blob([picture], { type: "image/svg+xml" }));
});

/** @param {boolean} needsYou */
export function showIcon(needsYou) {
  const address = addresses[Number(needsYou)];
  if (link.href === address) return;
  link.href = address;
  document.head.append(link);
}

showIcon(false);
