// What surrounds the timeline: its search, switches, keys, pinned details and legend.

import { CALLS, MARKS, STATES, middleOf } from "./data.js";
import { byId, button, control, counted, duration, el, fill, grouped, moment, swatch } from "./dom.js";
import { explainLane, explainMoment, nearest } from "./explain.js";
/** @import { Cell, Kind, Lane, Trace } from "./data.js" */
/** @import { Pin } from "./state.js" */
/** @import { Viewer } from "./viewer.js" */

export class Controls {
  /** The one whose details are shown. @type {Pin | null | undefined} */
  shownPin;

  /** @param {Viewer} viewer */
  constructor(viewer) {
    this.viewer = viewer;
    const find = control("find");
    find.oninput = () => viewer.change({ query: find.value, only: [] });
    find.addEventListener("keydown", (event) => {
      if (event.key !== "Enter") return;
      event.stopPropagation();
      this.stepToMatch(event.shiftKey ? -1 : 1);
      // From here on, keys are commands and not text.
      byId("scroller").focus({ preventScroll: true });
    });
    byId("next").onclick = () => this.stepToMatch(1);
    byId("previous").onclick = () => this.stepToMatch(-1);
    control("order").oninput = () => viewer.change({ order: control("order").value });
    control("compact").oninput = () => viewer.change({ compact: control("compact").checked });
    control("alive").oninput = () => viewer.change({ alive: control("alive").checked });
    byId("zoom-in").onclick = () => viewer.zoom(2);
    byId("zoom-out").onclick = () => viewer.zoom(1 / 2);
    byId("zoom-all").onclick = () => this.showAllTime();
    byId("all-lanes").onclick = () => viewer.change({ only: [] });
    addEventListener("keydown", (event) => this.press(event));
    viewer.painters.push(() => this.paint());
    describeLimits(viewer.trace);
    describeColors(viewer.trace);
  }

  showAllTime() {
    this.viewer.change({ start: this.viewer.first.start, end: this.viewer.first.end });
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    const { viewer } = this;
    const { target, key, shiftKey } = event;
    const isTyping = target === byId("find") || target instanceof HTMLSelectElement;
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
    const pan = (/** @type {number} */ way) => viewer.pan((way * viewer.length) / 8);
    /** @type {Record<string, (() => void) | undefined>} */
    const keys = {
      w: () => viewer.zoom(1.5),
      s: () => viewer.zoom(1 / 1.5),
      a: () => pan(-1),
      d: () => pan(1),
      0: () => this.showAllTime(),
      n: () => this.stepToMatch(shiftKey ? -1 : 1),
      "/": () => byId("find").focus(),
      escape: () => viewer.change({ pin: null }),
      arrowleft: () => (shiftKey ? pan(-1) : this.stepInLane(-1)),
      arrowright: () => (shiftKey ? pan(1) : this.stepInLane(1)),
      // Elsewhere these scroll the page, or press a button.
      ...(target === byId("scroller") && { arrowup: () => this.stepToLane(-1), arrowdown: () => this.stepToLane(1), enter: () => this.stepToMatch(shiftKey ? -1 : 1) }),
    };
    const act = keys[{ "+": "w", "=": "w", "-": "s" }[key] ?? key.toLowerCase()];
    if (!act) return;
    event.preventDefault();
    act();
  }

  /** The index of the match that is pinned, or -1. */
  pinnedMatch() {
    const { found, state } = this.viewer;
    return found?.matches.findIndex(({ lane, span }) => lane.index === state.pin?.lane && middleOf(span) === state.pin.time) ?? -1;
  }

  /** @param {number} way */
  stepToMatch(way) {
    const matches = this.viewer.found?.matches ?? [];
    const at = this.pinnedMatch();
    const pinned = matches[at];
    let next = at < 0 && way < 0 ? -1 : at + way;
    // Two that would have the same pin count as one.
    while (pinned && matches[next]?.lane === pinned.lane && middleOf(matches[next].span) === middleOf(pinned.span)) next += way;
    const match = matches.at(next % matches.length);
    if (match) this.viewer.stepTo(match.lane, match.span, true);
  }

  pinnedLane() {
    const { chosen, state } = this.viewer;
    return chosen.find((lane) => lane.index === state.pin?.lane);
  }

  /** To the next event, or the one before. @param {number} way */
  stepInLane(way) {
    const { chosen, state } = this.viewer;
    const lane = this.pinnedLane() ?? chosen.at(0);
    if (!lane) return;
    const from = state.pin?.time ?? (way > 0 ? state.start - 1 : state.end + 1);
    const rows = lane.calls.length ? [lane.calls, lane.marks] : [lane.states, lane.marks];
    const ahead = rows.flatMap((row) => (way > 0 ? row.find((cell) => middleOf(cell) > from) : row.findLast((cell) => middleOf(cell) < from)) ?? []);
    const next = ahead.sort((a, b) => way * (middleOf(a) - middleOf(b))).at(0);
    if (next) this.viewer.stepTo(lane, next);
  }

  /** @param {number} way */
  stepToLane(way) {
    const { chosen, state } = this.viewer;
    const pinned = this.pinnedLane();
    const lanes = chosen.filter((lane) => lane === pinned || isShown(lane, state));
    const lane = lanes[pinned ? lanes.indexOf(pinned) + way : 0];
    if (!lane) return;
    const time = state.pin?.time ?? null;
    const near = time === null ? undefined : nearest(lane.states.length ? lane.states : lane.calls, time, Infinity);
    this.viewer.change({ pin: { lane: lane.index, time: time !== null && near ? Math.max(near.start, Math.min(time, near.end)) : null } });
  }

  paint() {
    const { query, order, compact, alive, only, pin } = this.viewer.state;
    if (control("find").value !== query) control("find").value = query;
    control("order").value = order;
    control("compact").checked = compact;
    control("alive").checked = alive;
    byId("all-lanes").hidden = !only.length;
    for (const id of ["previous", "next"]) control(id).disabled = !this.viewer.found?.matches.length;
    // A screen reader says it anew each time that it is written.
    if (byId("matches").textContent !== this.describeMatches()) fill(byId("matches"), this.describeMatches());
    // Writing the details anew would also undo what the reader has selected in them.
    if (pin !== this.shownPin) this.showDetails(pin);
    this.shownPin = pin;
  }

  describeMatches() {
    const { found, state, trace } = this.viewer;
    if (!found) return "";
    const caveat = trace.summary.limits.resolution === null ? "" : " Of merged events, only the longest is searched.";
    if (!found.lanes.size) return `Nothing matches “${state.query.trim()}”.${caveat}`;
    if (!found.matches.length) return `${counted(found.lanes.size, "lane")} by name.${caveat}`;
    const at = this.pinnedMatch();
    return `${at < 0 ? "" : `${grouped(at + 1)} of `}${counted(found.matches.length, "match")} in ${counted(found.byLane.size, "lane")}.${caveat}`;
  }

  /** @param {?Pin} pin */
  showDetails(pin) {
    const { viewer } = this;
    byId("details").hidden = !pin;
    if (!pin) return;
    const lane = viewer.trace.lanes[pin.lane];
    const lines = pin.time === null ? explainLane(lane) : explainMoment(viewer.trace, lane, pin.time, 0);
    const text = el("div", ...(lines.length ? lines : [el("h3", lane.label), el("p.faint", `Nothing is known of it at ${moment(pin.time ?? 0)}.`)]));
    const copy = () => {
      getSelection()?.selectAllChildren(text);
      // Where the clipboard is out of reach, the text is at least selected.
      navigator.clipboard?.writeText(text.innerText).catch(() => {});
    };
    const actions = [button("Copy", copy), button("Only this lane", () => viewer.change({ only: [lane.index] })), button("Close", () => viewer.change({ pin: null }))];
    fill(byId("details"), el("div.actions", ...actions), text);
  }
}

/** @param {Lane} lane @param {Viewer["state"]} state */
export function isShown({ born, died }, { alive, query, start, end }) {
  return !alive || query.trim() !== "" || (born <= end && died >= start);
}

/** @param {Trace} trace */
function describeLimits({ summary: { limits } }) {
  const lacks = [
    limits.resolution !== null && `Coarsened: neighbours that fit within ${duration(limits.resolution)} are merged. Their counts and times are exact; their order is lost.`,
    limits.threads > 0 && `Not drawn: ${counted(limits.threads, "thread")}, which ended after the fewest events or began when there was no room.`,
    limits.jobs > 0 && `Not drawn: ${counted(limits.jobs, "later task")}. Choose some with --task.`,
    limits.flows > 0 && `Not drawn: ${counted(limits.flows, "later arrow")}.`,
  ].flatMap((text) => (text ? [el("p", text)] : []));
  const remedy = el("p.faint", "For every detail, export less with --since, --until or --thread, or export to Perfetto.");
  fill(byId("limits"), lacks.length > 0 && el("div.card", ...lacks, remedy));
}

/** @param {Trace} trace */
function describeColors({ lanes, losses, waits, flows }) {
  /** @param {Kind[]} kinds @param {Cell[][]} rows */
  const used = (kinds, rows) => kinds.filter((_, kind) => rows.some((row) => row.some((cell) => cell.kind === kind || cell.times?.[kind])));
  /** @param {string} title @param {Kind[]} kinds */
  const entries = (title, kinds) => (kinds.length ? [el("span.legend", el("span.faint", title), ...kinds.map(({ name, color }) => el("span", swatch(color), name)))] : []);
  const arrows = [waits.length ? [{ name: "is kept waiting by", color: "text" }] : [], flows.length ? [{ name: "wakes", color: "faint" }] : []];
  fill(
    byId("legend"),
    ...entries("Upper band:", used(STATES, lanes.map(({ states }) => states))),
    ...entries("Lower band:", used(CALLS, lanes.map(({ calls }) => calls))),
    ...entries("Triangles:", used(MARKS, lanes.map(({ marks }) => marks))),
    ...entries("Arrows:", arrows.flat()),
    ...entries("Lines:", [{ name: "match", color: "match" }, ...(losses.length ? [{ name: "lost events", color: "alarm" }] : [])]),
  );
}
