// What the pointer is on, in words.

import { MARKS, STATES, firstFrom, timeByKind } from "./data.js";
import { counted, duration, el, moment, swatch } from "./dom.js";
/** @import { Cell, Thread } from "./data.js" */

/** @param {Cell[]} cells @param {number} from @param {number} to */
function between(cells, from, to) {
  const first = firstFrom(cells, from);
  let last = first;
  while (cells[last]?.start <= to) last++;
  return cells.slice(first, last);
}

/** The cell at `time`, or else the nearest within `reach`. @param {Cell[]} cells @param {number} time @param {number} reach */
function nearest(cells, time, reach) {
  const at = firstFrom(cells, time);
  /** @param {Cell} cell */
  const distance = (cell) => Math.max(0, cell.start - time, time - cell.end);
  const near = cells.slice(Math.max(0, at - 1), at + 1).filter((cell) => distance(cell) <= reach);
  return near.sort((a, b) => distance(a) - distance(b)).at(0);
}

/** @param {number[]} times */
function stateTimes(times) {
  return STATES.flatMap(({ name, color }, kind) => (times[kind] ? [el("div", swatch(color), `${name} ${duration(times[kind])}`)] : []));
}

/** @param {Cell} cell */
function extent({ start, end }) {
  return `${end > start ? `${duration(end - start)} from` : "at"} ${moment(start)}`;
}

/** @param {Cell} cell */
function stateLines(cell) {
  const { name, color } = STATES[cell.kind];
  const what = name + (cell.text && `: ${cell.text}`);
  if (!cell.times) return el("p", swatch(color), what, el("span.faint", `, ${extent(cell)}`));
  const merged = el("div.faint", `${counted(cell.count, "state")} merged, ${extent(cell)}; the longest was ${what}`);
  return el("p", ...stateTimes(cell.times), merged);
}

/** @param {Cell} cell @param {string} noun @param {string} chosen How the one that stands for several was picked. */
function eventLines(cell, noun, chosen) {
  const [text, note] = cell.text.split("\n");
  const merged = cell.count > 1 ? `${counted(cell.count, noun)} merged, of which this is ${chosen}; ` : "";
  return el("p", el("code", text), Boolean(note) && el("div", el("b", note)), el("div.faint", merged + extent(cell)));
}

/** @param {Thread} thread */
export function explainThread({ label, pid, times, calls, isJob }) {
  const count = calls.reduce((sum, cell) => sum + cell.count, 0);
  return [el("h3", label), el("p.faint", isJob ? `process ${pid}` : `process ${pid}, ${counted(count, "call")}`), ...stateTimes(times)];
}

/** @param {Thread} thread @param {Cell[]} losses @param {number} time @param {number} pixel How long a pixel is. */
export function explainMoment({ label, states, calls, marks }, losses, time, pixel) {
  const [state, call, loss] = [nearest(states, time, 0), nearest(calls, time, 3 * pixel), nearest(losses, time, 2 * pixel)];
  const near = between(marks, time - 4 * pixel, time + 4 * pixel);
  const mark = MARKS.map((_, kind) => near.find((cell) => cell.kind === kind)).findLast(Boolean);
  const crowd = between(states, time - pixel / 2, time + pixel / 2);
  const lines = [
    crowd.length > 2 ? el("p", el("div.faint", "Around this pixel; zoom in for more:"), ...stateTimes(timeByKind(crowd))) : state && stateLines(state),
    call && eventLines(call, "call", "the longest"),
    mark && eventLines(mark, "event", "one"),
    loss && eventLines(loss, "loss", "the first"),
  ].filter((line) => line !== undefined);
  return lines.length ? [el("h3", label), ...lines] : [];
}
