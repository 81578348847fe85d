// What is pointed at or pinned, in words.

import { MARKS, ON_A_LOCK, STATES, firstFrom, framesOf, threadOf, timeByKind } from "./data.js";
import { counted, duration, el, moment, swatch } from "./dom.js";
/** @import { Cell, Lane, Span, Trace } from "./data.js" */

/** How many frames a tooltip has room for. */
const FEW_FRAMES = 5;

/** @template {Span} T @param {T[]} cells @param {number} from @param {number} to */
function between(cells, from, to) {
  const first = firstFrom(cells, from);
  let last = first;
  while (cells[last]?.start <= to) last++;
  return cells.slice(first, last);
}

/** The cell at `time`, or else the nearest within `reach`. @template {Span} T @param {T[]} cells @param {number} time @param {number} reach */
export function nearest(cells, time, reach) {
  const at = firstFrom(cells, time);
  /** @param {Span} cell */
  const distance = (cell) => Math.max(0, cell.start - time, time - cell.end);
  const near = cells.slice(Math.max(0, at - 1), at + 1).filter((cell) => distance(cell) <= reach);
  return near.sort((a, b) => distance(a) - distance(b)).at(0);
}

/** Of the marks around `time`, one of the gravest kind. @param {Lane} lane @param {number} time @param {number} pixel */
export function markNear({ marks }, time, pixel) {
  const near = between(marks, time - 4 * pixel, time + 4 * pixel);
  return MARKS.map((_, kind) => near.find((cell) => cell.kind === kind)).findLast(Boolean);
}

/** @param {number[]} times */
function stateTimes(times) {
  return STATES.flatMap(({ name, color }, kind) => (times[kind] ? [el("div", swatch(color), `${name} ${duration(times[kind])}`)] : []));
}

/** @param {Span} span */
function extent({ start, end }) {
  return `${end > start ? `${duration(end - start)} from` : "at"} ${moment(start)}`;
}

/** @param {Trace} trace @param {Cell} cell */
function stateLines({ details }, cell) {
  const { name, color } = STATES[cell.kind];
  const [text] = details[cell.detail];
  const what = name + (text && `: ${text}`);
  if (!cell.times) return el("div.part", swatch(color), what, el("span.faint", `, ${extent(cell)}`));
  const merged = el("div.faint", `${counted(cell.count, "state")} merged, ${extent(cell)}; the longest was ${what}`);
  return el("div.part", ...stateTimes(cell.times), merged);
}

/** A brief one begins at the program's own code. @param {Trace} trace @param {?number} stack @param {boolean} isBrief */
function stackLines({ stacks }, stack, isBrief) {
  const all = framesOf(stacks, stack);
  const own = all.filter(([, author]) => author === "own");
  const frames = isBrief ? (own.length ? own : all).slice(0, FEW_FRAMES) : all;
  return frames.length > 0 && el("ul.stack", ...frames.map(([name, author]) => el(author === "own" ? "li" : "li.faint", name)));
}

/**
 * @param {Trace} trace @param {Cell} cell @param {string} noun
 * @param {string} chosen How the one that stands for several was picked. @param {boolean} isBrief
 */
function eventLines(trace, cell, noun, chosen, isBrief) {
  const [text, note, stack] = trace.details[cell.detail];
  const merged = cell.count > 1 ? `${counted(cell.count, noun)} merged, of which this is ${chosen}; ` : "";
  const when = el("div.faint", merged + extent(cell));
  return el("div.part", el("code", text), Boolean(note) && el("div", el("b", note)), when, stackLines(trace, stack, isBrief));
}

/** The stack of a call that has none of its own, if it was sampled as it slept. @param {Trace} trace @param {Lane} lane @param {Cell} call */
function sampledStack({ details, summary }, { sleeps }, call) {
  const sleep = sleeps[firstFrom(sleeps, call.start + 1)];
  const isExact = call.count === 1 && summary.limits.sampleResolution === null;
  return details[call.detail][2] === null && isExact && sleep?.end <= call.end ? sleep.stack : null;
}

/**
 * A sample stands for the millisecond or so before it, in which a thread may make many calls. Its stack
 * is true only of the call that it was taken in, or else of that stretch between two calls.
 * @param {Lane} lane @param {number} time @param {number} pixel @param {Cell | undefined} call @param {Cell | undefined} state
 */
function sampleAt({ samples, calls }, time, pixel, call, state) {
  const next = firstFrom(samples, time);
  const near = samples.slice(Math.max(0, next - 1), next + 1).reverse();
  if (call) return call.count === 1 ? near.find(({ end }) => call.start <= end && end <= call.end) : undefined;
  return near.find(({ start, end }) => {
    const isInState = !state || pixel > 0 || (state.start <= end && end <= state.end);
    return start - pixel <= time && time <= end + pixel && isInState && between(calls, Math.min(time, end), Math.max(time, end)).length === 0;
  });
}

/** @param {Lane} lane */
export function explainLane({ label, pid, times, calls, isJob }) {
  const count = calls.reduce((sum, cell) => sum + cell.count, 0);
  return [el("h3", label), el("p.faint", isJob ? `process ${pid}` : `process ${pid}, ${counted(count, "call")}`), ...stateTimes(times)];
}

/** @param {Trace} trace @param {Lane} lane @param {number} time @param {number} pixel How long a pixel is, or 0 for a pin. */
export function explainMoment(trace, lane, time, pixel) {
  const isBrief = pixel > 0;
  const state = nearest(lane.states, time, 0);
  // A job that sleeps does so in a call of its thread's.
  const caller = (lane.isJob && state && state.kind >= ON_A_LOCK && threadOf(trace.details, trace.lanes, state)) || lane;
  const call = nearest(caller.calls, time, 3 * pixel);
  const [mark, loss, sample] = [markNear(lane, time, pixel), nearest(trace.losses, time, 2 * pixel), sampleAt(lane, time, pixel, call, state)];
  const crowd = between(lane.states, time - pixel / 2, time + pixel / 2);
  const isCrowded = isBrief && crowd.length > 2;
  const others = trace.waits.filter((wait) => wait.waiter === lane && wait.start <= time && time <= wait.end).map((wait) => wait.other.label);
  const lines = [
    isCrowded ? el("div.part", el("div.faint", "Around this pixel; zoom in for more:"), ...stateTimes(timeByKind(crowd))) : state && stateLines(trace, state),
    others.length ? el("div.part", `Kept waiting by ${others.join(", ")}`) : undefined,
    call && eventLines(trace, call, "call", "the longest", isBrief),
    call && (stackLines(trace, sampledStack(trace, caller, call), isBrief) || undefined),
    mark && eventLines(trace, mark, "event", "one", isBrief),
    sample && el("div.part", el("div.faint", "Sampled on a CPU in"), stackLines(trace, sample.stack, isBrief)),
    loss && eventLines(trace, loss, "loss", "the first", isBrief),
  ].filter((line) => line !== undefined);
  return lines.length ? [el("h3", lane.label), ...lines] : [];
}
