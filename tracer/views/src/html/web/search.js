// Finds lanes and events. Every word must occur, in the lane's label or in the event's text, note or stack.

import { firstFrom, middleOf } from "./data.js";
/** @import { Lane, Span, Trace } from "./data.js" */

/**
 * @typedef {{lane: Lane, span: Span}} Match
 * @typedef {{lanes: Set<Lane>, matches: Match[], byLane: Map<Lane, Span[]>}} Found The matches are in order of time.
 */

/** A set of words is the bits of a number. */
const MOST_WORDS = 30;

/** @param {string} query */
export const wordsOf = (query) => query.toLowerCase().split(/\s+/).filter(Boolean).slice(0, MOST_WORDS);

/** @param {Lane} lane @param {number} time */
function callAt({ calls }, time) {
  const call = calls.at(firstFrom(calls, time));
  return call && call.start <= time ? call : undefined;
}

/** @param {Trace} trace @param {string} query @returns {?Found} Null if there is nothing to look for. */
export function search({ lanes, details, stacks }, query) {
  const words = wordsOf(query);
  if (!words.length) return null;
  /** @param {string} text */
  const wordsIn = (text) => {
    const lower = text.toLowerCase();
    return words.reduce((set, word, bit) => (lower.includes(word) ? set | (1 << bit) : set), 0);
  };
  const inName = stacks.names.map(([name]) => wordsIn(name));
  const inStack = new Int32Array(stacks.nodes.length);
  stacks.nodes.forEach(([caller, name], node) => (inStack[node] = inName[name] | (caller === null ? 0 : inStack[caller])));
  const inDetail = details.map(([text, note, stack]) => wordsIn(text) | wordsIn(note) | (stack === null ? 0 : inStack[stack]));

  const all = (1 << words.length) - 1;
  /** @type {Found} */
  const found = { lanes: new Set(), matches: [], byLane: new Map() };
  for (const lane of lanes) {
    const missing = all & ~wordsIn(lane.label);
    if (!missing) {
      found.lanes.add(lane);
      continue;
    }
    // A thread's states repeat what its calls say. A task has nothing else.
    const cells = [lane.calls, lane.marks, lane.isJob ? lane.states : []].flat().filter((cell) => !(missing & ~inDetail[cell.detail]));
    const samples = lane.isJob ? [] : lane.samples.filter((sample) => !(missing & ~inStack[sample.stack]));
    // Such a sample may stand for several sleeps, of which it ends with one.
    const sleeps = lane.sleeps.filter((sleep) => !(missing & ~inStack[sleep.stack])).flatMap(({ end }) => callAt(lane, end) ?? []);
    const spans = [...new Set([...cells, ...samples, ...sleeps])].sort((a, b) => a.end - b.end);
    if (!spans.length) continue;
    found.lanes.add(lane);
    found.byLane.set(lane, spans);
    for (const span of spans) found.matches.push({ lane, span });
  }
  found.matches.sort((a, b) => middleOf(a.span) - middleOf(b.span));
  return found;
}
