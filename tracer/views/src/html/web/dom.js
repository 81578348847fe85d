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

/** A text box, a checkbox or a menu. @param {string} id */
export function control(id) {
  return /** @type {HTMLInputElement} */ (byId(id));
}

/** @param {string} text @param {() => void} act */
export function button(text, act) {
  const element = el("button", text);
  element.onclick = act;
  return element;
}

/** A button that looks like a link. @param {string} text @param {() => void} act */
export function link(text, act) {
  const element = button(text, act);
  element.classList.add("link");
  return element;
}

/** Text in which backticks mark code. @param {string} text @returns {Child[]} */
export function prose(text) {
  return text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? el("code", part) : part));
}

/** @param {string[]} heads One that starts with `>` is of numbers. @param {Child[][]} rows */
export function table(heads, rows) {
  const titles = heads.map((head) => head.replace(">", ""));
  /** @param {string} tag @param {Child} content @param {number} at */
  const cell = (tag, content, at) => {
    const element = el(heads[at][0] === ">" ? `${tag}.number` : tag, content);
    // A narrow screen has no room for columns, and puts the title beside each cell.
    element.dataset.title = titles[at];
    return element;
  };
  /** @param {string} tag @param {Child[]} cells */
  const row = (tag, cells) => el("tr", ...cells.map((content, at) => cell(tag, content, at)));
  const hasTitles = titles.some(Boolean);
  return el(hasTitles ? "table.titled" : "table", hasTitles && el("thead", row("th", titles)), el("tbody", ...rows.map((cells) => row("td", cells))));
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

/** Shows these lines beside the pointer, or with none, hides them. @param {{clientX: number, clientY: number}} pointer @param {Child[]} lines */
export function showTip({ clientX, clientY }, ...lines) {
  const tip = fill(byId("tip"), ...lines);
  tip.hidden = lines.length === 0;
  tip.style.left = "0";
  const { width, height } = tip.getBoundingClientRect();
  tip.style.left = `${Math.max(0, Math.min(clientX + 14, innerWidth - width - 24))}px`;
  tip.style.top = `${clientY + height + 24 > innerHeight ? Math.max(0, clientY - height - 10) : clientY + 18}px`;
}

export function hideTip() {
  byId("tip").hidden = true;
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
/** @param {?number} value @param {(value: number) => string} unit */
export const known = (value, unit) => (value === null ? "-" : unit(value));
/** @param {string} text */
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
/** @param {number} count */
export const grouped = (count) => count.toLocaleString("en");
/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : /(s|ch)$/.test(noun) ? "es" : "s"}`;
