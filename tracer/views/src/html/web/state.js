// All that the reader has chosen, and its form in the page's address. So a view can be shared and reloaded.

import { WEIGHTS } from "./data.js";
/** @import { Trace } from "./data.js" */

/**
 * @typedef {{lane: number, time: ?number}} Pin With no time, it is of the lane as a whole.
 *
 * @typedef {object} State
 * @property {number} start
 * @property {number} end
 * @property {string} query
 * @property {number[]} only The lanes to show, or with none, all.
 * @property {?Pin} pin What the details are of.
 * @property {string} order The state by whose time lanes are sorted, if any.
 * @property {boolean} compact
 * @property {boolean} alive Only the lanes that are alive in view.
 * @property {string} weight Of the flame graph.
 * @property {boolean} libraries Whether the flame graph has the library frames between the program's own.
 * @property {string[]} focus The path to the frame that fills the flame graph.
 */

export const NARROWEST = 200;
/** With more lanes than this, the timeline starts compact. */
const FEW_LANES = 20;
/** With more than this, it starts by hiding those that are not alive in the time in view. */
const MANY_LANES = 200;

/** @param {Trace} trace @returns {State} */
export function firstState({ summary: { start, end }, lanes, samples }) {
  return {
    start,
    end: Math.max(end, start + NARROWEST),
    query: "",
    only: [],
    pin: null,
    order: "",
    compact: lanes.length > FEW_LANES,
    alive: lanes.length > MANY_LANES,
    weight: WEIGHTS.find((_, weight) => samples.some((sample) => sample.weight === weight)) ?? WEIGHTS[0],
    libraries: false,
    focus: [],
  };
}

/** @param {State} state @returns {Record<string, string>} */
function fieldsOf({ start, end, query, only, pin, order, compact, alive, weight, libraries, focus }) {
  const switches = Object.entries({ compact, alive, libraries }).map(([name, isOn]) => [name, isOn ? "1" : "0"]);
  return {
    from: start.toFixed(0),
    to: end.toFixed(0),
    q: query,
    only: only.join("."),
    pin: pin ? [pin.lane, pin.time].filter((part) => part !== null).join("_") : "",
    order,
    weight,
    focus: focus.join("\n"),
    ...Object.fromEntries(switches),
  };
}

/** It has only what differs from the first state. @param {State} state @param {State} first */
export function toAddress(state, first) {
  const usual = fieldsOf(first);
  return new URLSearchParams(Object.entries(fieldsOf(state)).filter(([name, value]) => value !== usual[name])).toString();
}

/** An address may be mistyped, or of another page. What makes no sense is ignored. @param {string} hash @param {State} first @param {number} lanes */
export function fromAddress(hash, first, lanes) {
  const fields = { ...fieldsOf(first), ...Object.fromEntries(new URLSearchParams(hash.slice(1))) };
  /** @param {string} text */
  const number = (text) => (text !== "" && Number.isFinite(Number(text)) ? Number(text) : null);
  /** @param {?number} index @returns {index is number} */
  const isLane = (index) => index !== null && Number.isInteger(index) && index >= 0 && index < lanes;
  const [lane, time = null] = fields.pin.split("_").map(number);
  /** @type {State} */
  const state = {
    start: number(fields.from) ?? first.start,
    end: number(fields.to) ?? first.end,
    query: fields.q,
    only: fields.only.split(".").map(number).filter(isLane),
    pin: isLane(lane) ? { lane, time } : null,
    order: /^[0-2]$/.test(fields.order) ? fields.order : "",
    compact: fields.compact === "1",
    alive: fields.alive === "1",
    weight: WEIGHTS.includes(fields.weight) ? fields.weight : first.weight,
    libraries: fields.libraries === "1",
    focus: fields.focus ? fields.focus.split("\n") : [],
  };
  return state;
}
