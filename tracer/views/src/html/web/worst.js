// Finds the event that a finding is about. Where it is not on the timeline, nothing is pinned.

import { FAILED, ON_A_LOCK, RUNNABLE, RUNNING, SIGNAL, framesOf, largest, lengthOf, middleOf } from "./data.js";
import { nearest } from "./explain.js";
/** @import { Cell, Finding, Lane, Sample, Span, Trace, Worst } from "./data.js" */
/** @import { Viewer } from "./viewer.js" */

/** @typedef {{lane: Lane, span: Span, time: number}} Place What to show, and the moment to pin. */
/** @typedef {(trace: Trace, lanes: Lane[], worst: Worst) => Place | undefined} Finder */

/** A write that comes this long after a panic is not taken for its message. */
const LONGEST_HOOK = 1e8;
const OF_MEMORY = ["memory-growth", "memory-retained", "unused-capacity"];

/** Those that pass the test, or all if none does. @template T @param {T[]} items @param {(item: T) => boolean} test */
function preferring(items, test) {
  const passed = items.filter(test);
  return passed.length ? passed : items;
}

/** @param {Lane[]} lanes @param {"states" | "calls" | "marks"} row @param {(cell: Cell) => boolean} test */
function cellsOf(lanes, row, test) {
  return lanes.flatMap((lane) => lane[row].filter(test).map((span) => ({ lane, span, time: middleOf(span) })));
}

/** @param {Place[]} places */
const longestOf = (places) => largest(places, ({ span }) => lengthOf(span));

/** The longest stretch of one of these kinds of state within `span`. @param {Lane[]} lanes @param {Span} span @param {(kind: number) => boolean} test */
function stateWithin(lanes, { start, end }, test) {
  const states = cellsOf(lanes, "states", (cell) => test(cell.kind) && cell.start < end && cell.end > start);
  const parts = states.map(({ lane, span }) => ({ lane, span: { start: Math.max(span.start, start), end: Math.min(span.end, end) } }));
  return longestOf(parts.map((part) => ({ ...part, time: middleOf(part.span) })));
}

/** @type {Finder} */
function findCall({ summary }, lanes, { tid, span }) {
  if (!span) return undefined;
  const [start, end] = span.map((time) => Math.max(time, summary.start));
  /** @param {number} kind */
  const isAsleep = (kind) => kind >= ON_A_LOCK;
  // Other threads may be in calls of their own then, which began earlier.
  const call = largest(cellsOf(lanes, "calls", (cell) => cell.start <= start && start < cell.end), ({ span }) => span.start);
  if (call) return { ...call, time: stateWithin([call.lane], call.span, isAsleep)?.time ?? call.time };
  // A filter may have left the call out.
  return tid === null ? undefined : stateWithin(lanes, { start, end }, isAsleep);
}

/** @param {boolean} wantsCall @returns {Finder} */
function findSample(wantsCall) {
  return ({ stacks }, lanes, { task, tid, span, function: name }) => {
    const known = span && { start: span[0], end: span[1] };
    /** @param {string} frame */
    const isIt = (frame) => frame === name || frame.startsWith(`${name} in `);
    /** @param {Sample} sample */
    const ownFrames = (sample) => framesOf(stacks, sample.stack).filter(([, author]) => author === "own");
    const inTime = lanes.flatMap((lane) => lane.samples).filter(({ end }) => !known || (known.start <= end && end <= known.end));
    const ofTask = inTime.filter((sample) => task === null || sample.task?.id === task);
    const inFunction = ofTask.filter((sample) => name === null || framesOf(stacks, sample.stack).some(([frame]) => isIt(frame)));
    const atSite = preferring(inFunction, (sample) => isIt(ownFrames(sample).at(0)?.[0] ?? ""));
    const samples = preferring(atSite, ({ thread, end }) => Boolean(nearest(thread.calls, end, 0)) === wantsCall);
    const sample = samples.at(samples.length >> 1);
    // A sample stands for the time before it, and was taken at its end.
    if (sample) return { lane: sample.thread, span: known ?? sample, time: sample.end };
    if (!known || tid === null) return undefined;
    const state = stateWithin(lanes, known, (kind) => kind === RUNNING) ?? stateWithin(lanes, known, () => true);
    return state && { ...state, span: known };
  };
}

/** @type {Record<Worst["what"], Finder>} */
const FINDERS = {
  call: findCall,
  computing: findSample(false),
  calling: findSample(true),
  message({ details }, lanes, { span }) {
    if (!span) return undefined;
    const [time] = span;
    /** @param {Cell} call */
    const isIt = (call) => call.end >= time && call.start - time < LONGEST_HOOK && details[call.detail][0].startsWith("write");
    return cellsOf(lanes, "calls", isIt).at(0);
  },
  queued: (_, lanes) => longestOf(cellsOf(lanes, "states", (cell) => cell.kind === RUNNABLE)),
  signal({ summary }, lanes, { span }) {
    const signals = cellsOf(lanes, "marks", (cell) => cell.kind === SIGNAL);
    return largest(signals, ({ time }) => -Math.abs(time - (span?.[0] ?? middleOf(summary))));
  },
  spawn({ details }, lanes) {
    const spawns = cellsOf(lanes, "calls", (cell) => details[cell.detail][0].startsWith("clone"));
    return longestOf(preferring(spawns, ({ span }) => span.kind === FAILED));
  },
  "stuck-task": (_, lanes) => longestOf(cellsOf(lanes, "states", (cell) => cell.kind === ON_A_LOCK)),
  nothing: () => undefined,
};

/** @param {Viewer} viewer @param {Finding} finding */
export function showWorst(viewer, { kind, pid, tids, tasks = [], worst }) {
  const { trace } = viewer;
  const ofProcess = trace.lanes.filter((lane) => lane.pid === pid && !lane.isJob);
  const [threads, jobs] = [viewer.lanesOf(pid, tids), viewer.lanesOf(pid, tasks, true)];
  const named = threads.length + jobs.length > 0 ? [...threads, ...jobs] : ofProcess;
  const searched = () => {
    if (worst.what === "stuck-task") return jobs;
    if (worst.tid !== null) return viewer.lanesOf(pid, [worst.tid]);
    // A finding about signals may name their sender, and they are marked on who gets them.
    const isElsewhere = worst.what === "signal" && worst.span === null;
    return tids.length && !isElsewhere ? threads : ofProcess;
  };
  const place = FINDERS[worst.what](trace, searched(), worst);
  const weight = OF_MEMORY.includes(kind) ? "memory" : undefined;
  if (!place) return viewer.jump(named, viewer.first, null, weight);
  const { lane, span, time } = place;
  const victims = trace.waits.filter(({ other, start, end }) => other === lane && start <= time && time <= end);
  viewer.jump(viewer.withBlockers([lane, ...named, ...victims.map((wait) => wait.waiter)], span), span, { lane: lane.index, time }, weight);
}
