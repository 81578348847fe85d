// The timeline's controls: which threads and what time are in view.

import { CALLS, MARKS, STATES } from "./data.js";
import { byId, counted, duration, el, fill, showTip, swatch } from "./dom.js";
import { AXIS, Drawing } from "./draw.js";
import { explainMoment, explainThread } from "./explain.js";
/** @import { Cell, Kind, Trace } from "./data.js" */

const NARROWEST = 200;
const [ROOMY, COMPACT] = [34, 16];
/** With more threads than this, it starts compact. */
const FEW_THREADS = 20;
/** With more than this, it starts by hiding those that are not alive in the time in view. */
const MANY_THREADS = 200;

export class Timeline {
  canvas = /** @type {HTMLCanvasElement} */ (byId("canvas"));
  scroller = byId("scroller");
  find = /** @type {HTMLInputElement} */ (byId("find"));
  order = /** @type {HTMLSelectElement} */ (byId("order"));
  compact = /** @type {HTMLInputElement} */ (byId("compact"));
  alive = /** @type {HTMLInputElement} */ (byId("alive"));
  /** Where a drag began, and for one that selects, where it is now. @type {?{from: number, to: ?number}} */
  drag = null;
  isStale = false;

  /** @param {Trace} trace */
  constructor(trace) {
    this.trace = trace;
    this.threads = this.chosen = trace.threads;
    const { start, end } = trace.summary;
    this.whole = { start, end: Math.max(end, start + NARROWEST) };
    this.view = { ...this.whole, left: 0, width: 1, height: 0, scroll: 0, pitch: ROOMY };
    this.compact.checked = trace.threads.length > FEW_THREADS;
    this.alive.checked = trace.threads.length > MANY_THREADS;
    describeTimeline(trace);
    this.listenToControls();
    this.listenToPointer();
    this.chooseThreads();
    this.draw();
  }

  /** @param {number[]} tids */
  showOnly(tids) {
    this.find.value = tids.join(" ");
    this.chooseThreads();
    byId("timeline").scrollIntoView();
  }

  chooseThreads() {
    const words = this.find.value.toLowerCase().split(/[\s,]+/).filter(Boolean);
    const tids = new Set(words.filter((word) => /^\d+$/.test(word)));
    const names = words.filter((word) => !tids.has(word));
    this.chosen = this.trace.threads.filter(
      ({ label, tid }) => !words.length || tids.has(String(tid)) || names.some((name) => label.toLowerCase().includes(name)),
    );
    const kind = Number(this.order.value);
    if (this.order.value) this.chosen.sort((a, b) => b.times[kind] - a.times[kind]);
    this.view.pitch = this.compact.checked ? COMPACT : ROOMY;
    this.redraw();
  }

  /** @param {number} start @param {number} length */
  look(start, length) {
    length = Math.max(NARROWEST, Math.min(length, this.whole.end - this.whole.start));
    this.view.start = Math.max(this.whole.start, Math.min(start, this.whole.end - length));
    this.view.end = this.view.start + length;
    this.redraw();
  }

  get length() {
    return this.view.end - this.view.start;
  }

  /** @param {number} factor Above 1 to zoom in. */
  zoom(factor, around = this.view.start + this.length / 2) {
    factor = Math.min(factor, this.length / NARROWEST);
    this.look(around - (around - this.view.start) / factor, this.length / factor);
  }

  /** @param {number} time */
  pan(time) {
    this.look(this.view.start + time, this.length);
  }

  /** @param {MouseEvent} event */
  timeAt({ offsetX }) {
    return this.view.start + ((offsetX - this.view.left) / this.view.width) * this.length;
  }

  /** @param {MouseEvent} event */
  threadAt({ offsetY }) {
    return offsetY < AXIS ? undefined : this.threads.at((offsetY - AXIS + this.view.scroll) / this.view.pitch);
  }

  listenToControls() {
    for (const control of [this.find, this.order, this.compact, this.alive]) control.oninput = () => this.chooseThreads();
    byId("zoom-in").onclick = () => this.zoom(2);
    byId("zoom-out").onclick = () => this.zoom(1 / 2);
    byId("zoom-all").onclick = () => this.look(0, Infinity);
    /** @type {Record<string, (() => void) | undefined>} */
    const keys = {
      KeyW: () => this.zoom(1.5),
      KeyS: () => this.zoom(1 / 1.5),
      KeyA: () => this.pan(-this.length / 8),
      KeyD: () => this.pan(this.length / 8),
    };
    addEventListener("keydown", ({ code, target, ctrlKey, metaKey }) => {
      if (target !== this.find && !ctrlKey && !metaKey) keys[code]?.();
    });
    this.scroller.onscroll = () => this.redraw();
    new ResizeObserver(() => this.redraw()).observe(this.scroller);
    matchMedia("(prefers-color-scheme: dark)").onchange = () => this.redraw();
  }

  listenToPointer() {
    const { canvas } = this;
    canvas.onwheel = (event) => {
      if (event.ctrlKey || event.metaKey) this.zoom(2 ** (-event.deltaY / 150), this.timeAt(event));
      else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.pan((event.deltaX / this.view.width) * this.length);
      else return;
      event.preventDefault();
    };
    canvas.ondblclick = (event) => {
      const thread = event.offsetX < this.view.left && this.threadAt(event);
      if (thread) this.look(thread.born, thread.died - thread.born);
      else this.zoom(4, this.timeAt(event));
    };
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.drag = { from: this.timeAt(event), to: event.shiftKey ? this.timeAt(event) : null };
      showTip(event);
    };
    canvas.onpointermove = (event) => {
      if (!this.drag) return showTip(event, ...this.explain(event));
      if (this.drag.to === null) return this.pan(this.drag.from - this.timeAt(event));
      this.drag.to = this.timeAt(event);
      this.redraw();
    };
    canvas.onpointerup = canvas.onpointercancel = () => {
      const selection = this.selection();
      if (selection) this.look(selection[0], selection[1] - selection[0]);
      this.drag = null;
    };
    canvas.onpointerleave = (event) => showTip(event);
  }

  /** @returns {?[number, number]} */
  selection() {
    if (!this.drag || this.drag.to === null || this.drag.to === this.drag.from) return null;
    return [Math.min(this.drag.from, this.drag.to), Math.max(this.drag.from, this.drag.to)];
  }

  /** @param {MouseEvent} event */
  explain(event) {
    const { left, width } = this.view;
    const thread = this.threadAt(event);
    if (!thread) return [];
    if (event.offsetX < left) return explainThread(thread);
    return explainMoment(thread, this.trace.losses, this.timeAt(event), this.length / width);
  }

  redraw() {
    if (!this.isStale) requestAnimationFrame(() => this.draw());
    this.isStale = true;
  }

  draw() {
    const { start, end, pitch } = this.view;
    this.threads = this.chosen.filter(({ born, died }) => !this.alive.checked || (born <= end && died >= start));
    byId("extent").style.height = `${AXIS + this.threads.length * pitch}px`;
    const { clientWidth, clientHeight: height, scrollTop: scroll } = this.scroller;
    const left = Math.min(170, Math.floor(clientWidth / 3));
    Object.assign(this.view, { left, width: Math.max(1, clientWidth - left), height, scroll });
    this.canvas.style.height = `${height}px`;
    const drawing = new Drawing(this.canvas, this.view);
    drawing.all(this.threads, this.trace.losses, this.selection());
    drawing.flows(this.trace.flows, this.threads);
    const jobs = this.threads.filter(({ isJob }) => isJob).length;
    const lanes = counted(this.threads.length - jobs, "thread") + (jobs ? `, ${counted(jobs, "task")}` : "");
    fill(byId("window"), `In view: ${duration(this.length)}, ${lanes}`);
    this.isStale = false;
  }
}

/** Says what the timeline lacks, and what its colours mean. @param {Trace} trace */
function describeTimeline({ summary: { resolution, threadsLeftOut, jobsLeftOut, flowsLeftOut }, threads, losses }) {
  const limits = [
    resolution !== null && `Coarsened: neighbours that fit within ${duration(resolution)} are merged. Their counts and times are exact; their order is lost.`,
    threadsLeftOut > 0 && `Not drawn: ${counted(threadsLeftOut, "thread")}, which ended after the fewest events or began when there was no room.`,
    jobsLeftOut > 0 && `Not drawn: ${counted(jobsLeftOut, "later task")}. Choose some with --task.`,
    flowsLeftOut > 0 && `Not drawn: the arrows of ${counted(flowsLeftOut, "later wake")}.`,
  ].flatMap((text) => (text ? [el("p", text)] : []));
  const remedy = el("p.faint", "For every detail, export less with --since, --until or --thread, or export to Perfetto.");
  fill(byId("limits"), limits.length > 0 && el("div.card", ...limits, remedy));
  /** @param {Kind[]} kinds @param {Cell[][]} rows */
  const used = (kinds, rows) =>
    kinds.filter((_, kind) => rows.some((row) => row.some((cell) => cell.kind === kind || cell.times?.[kind])));
  /** @param {string} title @param {Kind[]} kinds */
  const entries = (title, kinds) =>
    kinds.length ? [el("span.faint", title), ...kinds.map(({ name, color }) => el("span", swatch(color), name))] : [];
  fill(
    byId("legend"),
    ...entries("Upper band:", used(STATES, threads.map(({ states }) => states))),
    ...entries("Lower band:", used(CALLS, threads.map(({ calls }) => calls))),
    ...entries("Triangles:", used(MARKS, threads.map(({ marks }) => marks))),
    ...entries("Lines:", losses.length ? [{ name: "lost events", color: "alarm" }] : []),
  );
}
