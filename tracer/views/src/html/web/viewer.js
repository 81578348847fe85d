// The one place where the state changes. It keeps the address in step, and has the parts of the page redrawn.

import { ON_A_LOCK, WEIGHTS, firstFrom, lengthOf, middleOf } from "./data.js";
import { byId } from "./dom.js";
import { search } from "./search.js";
import { NARROWEST, firstState, fromAddress, toAddress } from "./state.js";
/** @import { Lane, Span, Trace } from "./data.js" */
/** @import { Found } from "./search.js" */
/** @import { State } from "./state.js" */

/** Changes that follow each other within this many milliseconds are one step for the Back button. */
const ONE_GESTURE = 600;
/** A span that is shown takes at least this share of the view. */
const LEAST_SHARE = 1 / 40;

export class Viewer {
  /** @type {?Found} */
  found = null;
  /** The lanes that pass the search and the selection, in the order that was asked for. @type {Lane[]} */
  chosen = [];
  /** @type {(() => void)[]} */
  painters = [];
  isStale = false;
  changedAt = -Infinity;
  /** @type {number | undefined} */
  addressTimer;

  /** @param {Trace} trace */
  constructor(trace) {
    this.trace = trace;
    this.first = this.state = firstState(trace);
    this.chosen = trace.lanes;
    const follow = () => {
      // Back and Forward end a gesture, or its next change would overwrite the step that they led to.
      this.changedAt = -Infinity;
      clearTimeout(this.addressTimer);
      this.apply(fromAddress(location.hash, this.first, trace.lanes.length));
    };
    addEventListener("hashchange", follow);
    follow();
    // Whoever was sent this address is to see what it is of, once the sections above have been filled.
    if (location.hash.length > 1) requestAnimationFrame(() => byId("timeline").scrollIntoView());
  }

  /** @param {Partial<State>} changes */
  change(changes) {
    const before = toAddress(this.state, this.first);
    this.apply({ ...this.state, ...changes });
    if (toAddress(this.state, this.first) === before) return;
    const write = () => `#${toAddress(this.state, this.first)}`;
    const isNewGesture = performance.now() - this.changedAt > ONE_GESTURE;
    this.changedAt = performance.now();
    clearTimeout(this.addressTimer);
    // Browsers refuse a page that rewrites its address at every frame of a drag.
    if (isNewGesture) history.pushState(null, "", write());
    else this.addressTimer = setTimeout(() => history.replaceState(null, "", write()), 100);
  }

  /** @param {State} state */
  apply(state) {
    const old = this.state;
    const length = Math.max(NARROWEST, Math.min(lengthOf(state), lengthOf(this.first)));
    const start = Math.max(this.first.start, Math.min(state.start, this.first.end - length));
    this.state = { ...state, start, end: start + length };
    if (state.query !== old.query) this.found = search(this.trace, state.query);
    if (state.query !== old.query || state.only !== old.only || state.order !== old.order) this.chooseLanes();
    this.redraw();
  }

  chooseLanes() {
    const only = new Set(this.state.only);
    this.chosen = this.trace.lanes.filter((lane) => (!only.size || only.has(lane.index)) && (this.found?.lanes.has(lane) ?? true));
    const kind = Number(this.state.order);
    if (this.state.order) this.chosen.sort((a, b) => b.times[kind] - a.times[kind]);
  }

  redraw() {
    if (this.isStale) return;
    this.isStale = true;
    requestAnimationFrame(() => {
      this.isStale = false;
      this.painters.forEach((paint) => paint());
    });
  }

  get length() {
    return lengthOf(this.state);
  }

  /** @param {number} factor Above 1 to zoom in. */
  zoom(factor, around = this.pinnedTimeInView() ?? middleOf(this.state)) {
    factor = Math.min(factor, this.length / NARROWEST);
    const start = around - (around - this.state.start) / factor;
    this.change({ start, end: start + this.length / factor });
  }

  pinnedTimeInView() {
    const time = this.state.pin?.time ?? null;
    return time !== null && time >= this.state.start && time <= this.state.end ? time : null;
  }

  /** @param {number} time */
  pan(time) {
    this.change({ start: this.state.start + time, end: this.state.end + time });
  }

  /** Pins it, and moves the view only as far as it takes to see it. @param {Lane} lane @param {Span} span */
  stepTo(lane, span, mayZoom = false) {
    const time = middleOf(span);
    const isTiny = mayZoom && lengthOf(span) > 0 && lengthOf(span) < this.length * LEAST_SHARE;
    const length = isTiny ? lengthOf(span) / LEAST_SHARE : this.length;
    const stays = !isTiny && time >= this.state.start && time <= this.state.end;
    this.change({ pin: { lane: lane.index, time }, ...(stays ? {} : { start: time - length / 2, end: time + length / 2 }) });
    requestAnimationFrame(() => byId("scroller").scrollIntoView({ block: "nearest" }));
  }

  /**
   * Takes the reader to the timeline, in a step that Back undoes.
   * @param {Lane[]} lanes With none, all.
   * @param {Span} span To show, with a margin.
   * @param {State["pin"]} pin
   * @param {string} weight For the flame graph, if the trace has any such sample.
   */
  jump(lanes, span, pin, weight = this.weightAt(pin)) {
    if (!this.trace.samples.some((sample) => WEIGHTS[sample.weight] === weight)) weight = this.first.weight;
    const margin = lengthOf(span) / 4 || lengthOf(this.first) * LEAST_SHARE;
    const only = lanes.map((lane) => lane.index);
    this.changedAt = -Infinity;
    this.change({ start: span.start - margin, end: span.end + margin, only, pin, weight, query: "", alive: !only.length && this.first.alive, focus: [] });
    this.changedAt = -Infinity;
    byId("timeline").scrollIntoView();
    byId("scroller").focus({ preventScroll: true });
  }

  /** The weight that shows what goes on there. @param {State["pin"]} pin */
  weightAt(pin) {
    const states = pin && pin.time !== null ? this.trace.lanes[pin.lane].states : [];
    return states[firstFrom(states, pin?.time ?? 0)]?.kind >= ON_A_LOCK ? "blocked" : this.first.weight;
  }

  /** The threads, or the tasks, that have these ids. @param {number} pid @param {(?number)[]} ids */
  lanesOf(pid, ids, isJob = false) {
    const wanted = new Set(ids);
    return this.trace.lanes.filter((lane) => lane.isJob === isJob && wanted.has(lane.id) && (!isJob || lane.pid === pid));
  }

  /** With those that keep them waiting during `span`, and so on. @param {Lane[]} lanes @param {Span} span */
  withBlockers(lanes, span) {
    const all = new Set(lanes);
    const waits = this.trace.waits.filter(({ start, end }) => start < span.end && end > span.start);
    const byWaiter = Map.groupBy(waits, (wait) => wait.waiter);
    for (const lane of all) byWaiter.get(lane)?.forEach((wait) => all.add(wait.other));
    return [...all];
  }
}
