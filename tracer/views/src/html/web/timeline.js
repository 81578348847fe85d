// The timeline's canvas: what is drawn on it, and what the pointer does there.

import { isShown } from "./controls.js";
import { CURVE_HEIGHT, curvesOf, drawCurves, valuesAt } from "./counters.js";
import { lengthOf, middleOf } from "./data.js";
import { byId, counted, duration, el, fill, hideTip, moment, showTip } from "./dom.js";
import { AXIS, Drawing } from "./draw.js";
import { explainLane, explainMoment, markNear, nearest } from "./explain.js";
import { PATH_HEIGHT, drawPath, drawPathOnLanes } from "./time.js";
/** @import { Lane, Span } from "./data.js" */
/** @import { Pin } from "./state.js" */
/** @import { Viewer } from "./viewer.js" */

const [ROOMY, COMPACT] = [34, 16];
/** A press that moves fewer pixels than this is a click. */
const SLOP = 4;

/** @typedef {{clientX: number, clientY: number}} Pointer */

export class Timeline {
  canvas = /** @type {HTMLCanvasElement} */ (byId("canvas"));
  curvesCanvas = /** @type {HTMLCanvasElement} */ (byId("curves"));
  scroller = byId("scroller");
  /** @type {Lane[]} */
  lanes = [];
  /** Where a press began, and for one that selects, where it is now. @type {?{x: number, from: number, to: ?number, hasMoved: boolean}} */
  drag = null;
  /** While a mouse is over the canvas. @type {?Pointer} */
  pointer = null;
  /** The last one that was scrolled to. @type {?Pin} */
  revealed = null;

  /** @param {Viewer} viewer */
  constructor(viewer) {
    this.viewer = viewer;
    this.curves = curvesOf(viewer.trace.counters);
    this.view = { start: 0, end: 1, left: 0, width: 1, height: 0, scroll: 0, pitch: ROOMY };
    this.scroller.onscroll = () => viewer.redraw();
    new ResizeObserver(() => viewer.redraw()).observe(this.scroller);
    matchMedia("(prefers-color-scheme: dark)").onchange = () => viewer.redraw();
    addEventListener("scroll", () => this.leave());
    this.listenToPointer();
    viewer.painters.push(() => this.paint());
  }

  /** @param {Pointer} pointer */
  timeAt({ clientX }) {
    const x = clientX - this.canvas.getBoundingClientRect().x - this.view.left;
    return this.viewer.state.start + (x / this.view.width) * this.viewer.length;
  }

  /** @param {Pointer} pointer */
  isOverNames(pointer) {
    return this.timeAt(pointer) < this.viewer.state.start;
  }

  /** @param {Pointer} pointer */
  laneAt({ clientY }) {
    const y = clientY - this.canvas.getBoundingClientRect().y;
    return y < AXIS ? undefined : this.lanes.at((y - AXIS + this.view.scroll) / this.view.pitch);
  }

  get pixel() {
    return this.viewer.length / this.view.width;
  }

  listenToPointer() {
    const { canvas, curvesCanvas, viewer } = this;
    canvas.onwheel = (event) => {
      if (event.ctrlKey || event.metaKey) viewer.zoom(2 ** (-event.deltaY / 150), this.timeAt(event));
      else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) viewer.pan(event.deltaX * this.pixel);
      else return;
      event.preventDefault();
    };
    canvas.ondblclick = (event) => {
      const lane = this.isOverNames(event) && this.laneAt(event);
      if (lane) viewer.change({ start: lane.born, end: lane.died });
      else viewer.zoom(4, this.timeAt(event));
    };
    /** @param {HTMLCanvasElement} target @param {PointerEvent} event @param {boolean} selects */
    const press = (target, event, selects) => {
      target.setPointerCapture(event.pointerId);
      const from = this.timeAt(event);
      this.drag = { x: event.clientX, from, to: selects ? from : null, hasMoved: false };
      this.leave();
    };
    canvas.onpointerdown = (event) => press(canvas, event, event.shiftKey);
    canvas.onpointermove = (event) => this.move(event);
    canvas.onpointerup = curvesCanvas.onpointerup = (event) => {
      const selection = this.selection();
      if (this.drag?.hasMoved && selection) viewer.change(selection);
      else if (!this.drag?.hasMoved && event.target === canvas) this.click(event);
      this.drag = null;
    };
    canvas.onpointercancel = curvesCanvas.onpointercancel = () => (this.drag = null);
    canvas.onpointerleave = curvesCanvas.onpointerleave = () => this.leave();
    curvesCanvas.onpointermove = curvesCanvas.onpointerdown = (event) => {
      if (this.drag) return this.move(event);
      if (event.type === "pointerdown") press(curvesCanvas, event, true);
      const time = Math.max(viewer.state.start, this.timeAt(event));
      const steps = viewer.trace.summary.time.legs.filter(({ start, end }) => start <= time && time < end).map(({ step }) => `critical path: ${step.text}`);
      showTip(event, el("h3", moment(time)), ...[...valuesAt(this.curves, viewer.trace.counters, time), ...steps].map((line) => el("div", line)));
    };
  }

  /** @param {PointerEvent} event */
  move(event) {
    const { drag, viewer } = this;
    if (!drag) {
      this.pointer = event;
      return this.showTip();
    }
    drag.hasMoved ||= Math.abs(event.clientX - drag.x) >= SLOP;
    if (!drag.hasMoved) return;
    if (drag.to === null) return viewer.pan(drag.from - this.timeAt(event));
    drag.to = this.timeAt(event);
    viewer.redraw();
  }

  leave() {
    this.pointer = null;
    hideTip();
  }

  /** @param {PointerEvent} event */
  click(event) {
    const { viewer } = this;
    const lane = this.laneAt(event);
    if (!lane) return;
    if (this.isOverNames(event)) return viewer.change({ pin: { lane: lane.index, time: null } });
    // A pin stays on its event at any zoom, so it moves onto one that is only near.
    const time = this.timeAt(event);
    const near = markNear(lane, time, this.pixel) ?? nearest(lane.calls, time, 3 * this.pixel);
    const isMissed = near && (time < near.start || time > near.end);
    viewer.change({ pin: { lane: lane.index, time: isMissed ? middleOf(near) : Math.round(time) } });
  }

  /** @returns {?Span} */
  selection() {
    if (!this.drag || this.drag.to === null) return null;
    const span = { start: Math.min(this.drag.from, this.drag.to), end: Math.max(this.drag.from, this.drag.to) };
    return lengthOf(span) > 0 ? span : null;
  }

  showTip() {
    const { pointer } = this;
    const lane = pointer && this.laneAt(pointer);
    if (!pointer || !lane) return hideTip();
    showTip(pointer, ...(this.isOverNames(pointer) ? explainLane(lane) : explainMoment(this.viewer.trace, lane, this.timeAt(pointer), this.pixel)));
  }

  /** @param {number} index @param {number} pitch */
  reveal(index, pitch) {
    const { scroller } = this;
    const lowest = index * pitch;
    scroller.scrollTop = Math.min(lowest, Math.max(scroller.scrollTop, lowest + pitch + AXIS - scroller.clientHeight));
  }

  paint() {
    const { trace, state, chosen, found } = this.viewer;
    const { start, end, pin } = state;
    const pitch = state.compact ? COMPACT : ROOMY;
    this.lanes = chosen.filter((lane) => isShown(lane, state));
    byId("extent").style.height = `${AXIS + this.lanes.length * pitch}px`;
    const pinned = this.lanes.findIndex((lane) => lane.index === pin?.lane);
    if (pin !== this.revealed && pinned >= 0) this.reveal(pinned, pitch);
    this.revealed = pin;

    const { clientWidth, clientHeight: height, scrollTop: scroll } = this.scroller;
    const left = Math.min(190, Math.floor(clientWidth / 3));
    this.view = { start, end, left, width: Math.max(1, clientWidth - left), height, scroll, pitch };
    const drawing = new Drawing(this.canvas, this.view, trace.details);
    drawing.lanes(this.lanes, found?.byLane);
    drawPathOnLanes(drawing, trace.summary.time.legs, this.lanes);
    drawing.arrows(trace.flows, trace.waits, this.lanes);
    if (pin && pinned >= 0) drawing.pin(pinned, pin.time);
    drawing.axis();
    drawing.losses(trace.losses);
    const selection = this.selection();
    if (selection) drawing.selection(selection);

    const pathTop = this.curves.length * CURVE_HEIGHT;
    const above = new Drawing(this.curvesCanvas, { ...this.view, height: pathTop + PATH_HEIGHT }, []);
    drawCurves(above, this.curves, trace.counters);
    drawPath(above, trace.summary.time.legs, pathTop);
    if (selection) above.selection(selection);
    const jobs = this.lanes.filter(({ isJob }) => isJob).length;
    const lanes = counted(this.lanes.length - jobs, "thread") + (jobs ? `, ${counted(jobs, "task")}` : "");
    fill(byId("window"), `In view: ${duration(this.viewer.length)}, ${lanes}`);
    if (this.pointer) this.showTip();
  }
}
