// Building the page. Strings only ever become text nodes, so a traced program's text stays text.

/** @typedef {Node | string | null | false} Child */

/** @param {string} tag A tag and its classes, as in `div.card`. @param {Child[]} children */
export function el(tag, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  return fill(element, ...children);
}

/** @param {HTMLElement} element @param {Child[]} children */
export function fill(element, ...children) {
  element.replaceChildren(...children.filter((child) => child !== null && child !== false));
  return element;
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string[]} heads One that starts with `>` is of numbers. @param {Child[][]} rows */
export function table(heads, rows) {
  /** @param {string} tag @param {Child[]} cells */
  const row = (tag, cells) => el("tr", ...cells.map((cell, at) => el(heads[at][0] === ">" ? `${tag}.number` : tag, cell)));
  const titles = heads.map((head) => head.replace(">", ""));
  return el("table", titles.some(Boolean) && row("th", titles), ...rows.map((cells) => row("td", cells)));
}

/** @param {string} color The name of a CSS variable. */
export function swatch(color) {
  const element = el("i.swatch");
  element.style.background = `var(--${color})`;
  return element;
}

/** @param {number} count @param {string} noun */
export function leftOut(count, noun) {
  return count > 0 && el("p.faint", `Left out: ${counted(count, noun)}. For all, run tracer report --json.`);
}

/** Shows these lines beside the pointer, or with none, hides them. @param {MouseEvent} event @param {Child[]} lines */
export function showTip({ clientX, clientY }, ...lines) {
  const tip = fill(byId("tip"), ...lines);
  tip.hidden = lines.length === 0;
  tip.style.left = "0";
  const { width, height } = tip.getBoundingClientRect();
  tip.style.left = `${Math.max(0, Math.min(clientX + 14, innerWidth - width - 24))}px`;
  tip.style.top = `${clientY + height + 24 > innerHeight ? Math.max(0, clientY - height - 10) : clientY + 18}px`;
}

/** @param {number} value @param {number} step @param {string[]} units */
function scaled(value, step, units) {
  let power = 0;
  for (; value >= step && power < units.length - 1; power++) value /= step;
  return `${Number(value.toFixed(value < 100 ? 1 : 0))} ${units[power]}`;
}

/** @param {number} nanos */
export const duration = (nanos) => scaled(nanos, 1000, ["ns", "µs", "ms", "s"]);
/** @param {number} bytes */
export const size = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
/** A moment, in seconds as in the text output. @param {number} nanos */
export const moment = (nanos, digits = 6) => `${(nanos / 1e9).toFixed(digits)} s`;
/** @param {number} count */
export const grouped = (count) => count.toLocaleString("en");
/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : noun.endsWith("s") ? "es" : "s"}`;
