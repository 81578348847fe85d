// A flame graph of the lanes and the time that the timeline shows, with callers above.

import { WEIGHTS, framesOf, lengthOf } from "./data.js";
import { button, byId, control, counted, duration, el, fill, hideTip, showTip, size } from "./dom.js";
import { wordsOf } from "./search.js";
/** @import { Frame, Sample, Span } from "./data.js" */
/** @import { Viewer } from "./viewer.js" */

/** @typedef {{frame: Frame, amount: number, callees: Map<string, Box>}} Box */

/** A narrower box is left out. */
const THINNEST = 0.002;
/** Adding up the samples takes longer than a frame, so it waits this many milliseconds for the view to rest. */
const REST = 80;

/** How much of a sample falls within the view. @param {Sample} sample @param {Span} view */
function amountWithin(sample, view) {
  const overlap = Math.min(sample.end, view.end) - Math.max(sample.start, view.start);
  if (overlap < 0) return 0;
  return lengthOf(sample) > 0 ? (sample.amount * overlap) / lengthOf(sample) : sample.amount;
}

/** Keeps the program's own frames, and all that the innermost of them calls. @param {Frame[]} frames Outermost first. */
function withoutLibraries(frames) {
  const innermost = frames.findLastIndex(([, author]) => author === "own");
  return frames.filter(([, author], depth) => author === "own" || depth > innermost);
}

export class Flame {
  /** What the graph was last made from. @type {unknown[]} */
  inputs = [];
  /** @type {number | undefined} */
  timer;

  /** @param {Viewer} viewer */
  constructor(viewer) {
    this.viewer = viewer;
    control("weight").oninput = () => viewer.change({ weight: control("weight").value, focus: [] });
    control("libraries").oninput = () => viewer.change({ libraries: control("libraries").checked, focus: [] });
    byId("flame").onpointerleave = hideTip;
    viewer.painters.push(() => this.follow());
  }

  follow() {
    const { start, end, weight, libraries, focus } = this.viewer.state;
    control("weight").value = weight;
    control("libraries").checked = libraries;
    const inputs = [start, end, this.viewer.chosen, weight, libraries, focus];
    if (inputs.every((input, at) => input === this.inputs[at])) return;
    const isMoving = this.inputs.length > 0 && (start !== this.inputs[0] || end !== this.inputs[1]);
    this.inputs = inputs;
    clearTimeout(this.timer);
    if (isMoving) this.timer = setTimeout(() => this.paint(), REST);
    else this.paint();
  }

  /** @returns {Box} */
  addUp() {
    const { trace, state, first, chosen } = this.viewer;
    const [lanes, weight] = [new Set(chosen), WEIGHTS.indexOf(state.weight)];
    // A sample can stand for more time than has passed before it.
    const view = { start: state.start > first.start ? state.start : -Infinity, end: state.end < first.end ? state.end : Infinity };
    /** @type {Map<number, number>} */
    const byStack = new Map();
    for (const sample of trace.samples) {
      if (sample.weight !== weight || !(lanes.has(sample.thread) || (sample.task && lanes.has(sample.task)))) continue;
      const amount = amountWithin(sample, view);
      if (amount > 0) byStack.set(sample.stack, (byStack.get(sample.stack) ?? 0) + amount);
    }
    /** @type {Box} */
    const root = { frame: ["all", "library"], amount: 0, callees: new Map() };
    for (const [stack, amount] of byStack) {
      const frames = framesOf(trace.stacks, stack).reverse();
      let box = root;
      box.amount += amount;
      for (const frame of state.libraries ? frames : withoutLibraries(frames)) {
        const callee = box.callees.get(frame[0]) ?? { frame, amount: 0, callees: new Map() };
        box.callees.set(frame[0], callee);
        callee.amount += amount;
        box = callee;
      }
    }
    return root;
  }

  paint() {
    const { trace, state, chosen, length } = this.viewer;
    const root = this.addUp();
    const unit = state.weight === "memory" ? size : duration;
    const { sampleResolution, hasDroppedSamples } = trace.summary.limits;
    const notes = [
      `${unit(root.amount)} in ${counted(chosen.length, "lane")}, over the ${duration(length)} in view.`,
      sampleResolution !== null && `Times are good to ${duration(sampleResolution)}.`,
      hasDroppedSamples && "Some stacks had no room.",
    ];
    const nothing = trace.summary.profile ? "No such sample in these lanes and this time." : "No stacks were sampled.";
    fill(byId("flame-facts"), root.amount > 0 ? notes.filter(Boolean).join(" ") : nothing);

    const hadFocus = byId("flame").contains(document.activeElement);
    const words = wordsOf(state.query);
    /** @param {Box} box @param {string[]} path @param {number} least @returns {HTMLElement} */
    const draw = (box, path, least) => {
      const [name, author] = box.frame;
      const figures = `${unit(box.amount)}, ${((100 * box.amount) / root.amount).toFixed(1)}%`;
      const bar = button(name, () => this.viewer.change({ focus: path }));
      bar.classList.add(author);
      bar.classList.toggle("matches", words.some((word) => name.toLowerCase().includes(word)));
      bar.ariaLabel = `${name}, ${figures}`;
      bar.onpointermove = (event) => showTip(event, el("h3", name), figures);
      bar.onfocus = () => fill(byId("flame-frame"), `${name}: ${figures}`);
      const focused = box.callees.get(state.focus[path.length]);
      const isAbove = focused && path.every((name, depth) => name === state.focus[depth]);
      const callees = isAbove ? [focused] : [...box.callees.values()].filter(({ amount }) => amount >= least).sort((a, b) => b.amount - a.amount);
      const row = callees.map((callee) => {
        const element = draw(callee, [...path, callee.frame[0]], isAbove ? callee.amount * THINNEST : least);
        element.style.width = isAbove ? "100%" : `${(100 * callee.amount) / box.amount}%`;
        return element;
      });
      bar.classList.toggle("focused", path.join("\n") === state.focus.join("\n"));
      return el("div", bar, row.length > 0 && el("div.callees", ...row));
    };
    fill(byId("flame"), root.amount > 0 && draw(root, [], root.amount * THINNEST));
    fill(byId("flame-frame"));
    if (hadFocus) /** @type {?HTMLElement} */ (byId("flame").querySelector(".focused"))?.focus({ preventScroll: true });
  }
}
