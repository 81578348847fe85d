// Draws the part of the timeline that is in view.

import { CALLS, KINDS, MARKS, STATES, firstFrom } from "./data.js";
import { moment } from "./dom.js";
/** @import { Cell, Flow, Kind, Thread } from "./data.js" */

export const AXIS = 24;
/** More arrows than this would hide the lanes, so then none is drawn. */
const MOST_FLOWS = 200;
const FONT = "11px system-ui, sans-serif";

/**
 * @typedef {object} Viewport Lengths are CSS pixels.
 * @property {number} start
 * @property {number} end
 * @property {number} left The width of the threads' names.
 * @property {number} width That of the time axis.
 * @property {number} height
 * @property {number} scroll
 * @property {number} pitch The height of a thread.
 */

/** A thread has its states above and its calls below. @param {number} pitch */
const statesHeight = (pitch) => (pitch < 20 ? pitch - 6 : pitch / 2);

export class Drawing {
  /** @param {HTMLCanvasElement} canvas @param {Viewport} view */
  constructor(canvas, view) {
    this.view = view;
    this.scale = view.width / (view.end - view.start);
    this.columns = new Float32Array(view.width * KINDS);
    const style = getComputedStyle(canvas);
    /** @type {Record<string, string>} */
    const colors = {};
    /** @param {string} name */
    this.color = (name) => (colors[name] ??= style.getPropertyValue(`--${name}`));
    canvas.width = (view.left + view.width) * devicePixelRatio;
    canvas.height = view.height * devicePixelRatio;
    this.pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    this.pen.scale(devicePixelRatio, devicePixelRatio);
    this.pen.font = FONT;
    this.pen.textBaseline = "middle";
  }

  /** @param {Thread[]} threads @param {Cell[]} losses @param {?[number, number]} selection */
  all(threads, losses, selection) {
    const { left, width, height, scroll, pitch } = this.view;
    for (let index = Math.floor(scroll / pitch); index < threads.length; index++) {
      const top = AXIS + index * pitch - scroll;
      if (top > height) break;
      if (index % 2) this.box("panel", 0, top, left + width, pitch);
      this.thread(threads[index], top);
    }
    this.axis();
    this.instants(losses, (_, x) => this.box("alarm", x, AXIS - 8, 2, 8));
    this.pen.globalAlpha = 0.25;
    this.instants(losses, (_, x) => this.box("alarm", x, AXIS, 1, height));
    if (selection) this.box("memory", left + this.x(selection[0]), 0, (selection[1] - selection[0]) * this.scale, height);
  }

  /** An arrow from each wake to its poll. @param {Flow[]} flows @param {Thread[]} threads */
  flows(flows, threads) {
    const { start, end, left, scroll, pitch } = this.view;
    const middles = new Map(threads.map((thread, index) => [thread, AXIS + index * pitch - scroll + statesHeight(pitch) / 2]));
    const inView = flows.filter(({ from, woken, to, polled }) => woken >= start && polled <= end && middles.has(from) && middles.has(to));
    if (inView.length > MOST_FLOWS) return;
    this.pen.globalAlpha = 0.7;
    this.pen.strokeStyle = this.pen.fillStyle = this.color("text");
    for (const { from, woken, to, polled } of inView) {
      const [fromY, toY] = [from, to].map((thread) => Math.max(AXIS, middles.get(thread) ?? 0));
      const toX = left + this.x(polled);
      this.pen.stroke(new Path2D(`M${left + this.x(woken)} ${fromY}L${toX} ${toY}`));
      this.pen.fill(new Path2D(`M${toX} ${toY}l-3 -6h6z`));
    }
  }

  /** @param {number} time */
  x(time) {
    return Math.max(0, Math.min(this.view.width, (time - this.view.start) * this.scale));
  }

  /** @param {string} color @param {[x: number, y: number, width: number, height: number]} place */
  box(color, ...place) {
    this.pen.fillStyle = this.color(color);
    this.pen.fillRect(...place);
  }

  /** @param {string} text @param {string} color @param {number} x @param {number} y @param {number} room */
  write(text, color, x, y, room, least = 6) {
    const fitting = Math.floor((text.length * room) / this.pen.measureText(text).width);
    if (fitting < Math.min(text.length, least)) return;
    this.pen.fillStyle = this.color(color);
    this.pen.fillText(fitting < text.length ? `${text.slice(0, fitting - 2)}…` : text, x, y, room);
  }

  axis() {
    const { start, end, left, width } = this.view;
    this.box("page", 0, 0, left + width, AXIS);
    this.box("line", 0, AXIS - 1, left + width, 1);
    const least = Math.max(1, 100 / this.scale);
    const power = 10 ** Math.floor(Math.log10(least));
    const step = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
    for (let time = Math.ceil(start / step) * step; time < end; time += step) {
      const x = Math.round(left + this.x(time));
      this.box("line", x, 4, 1, AXIS - 4);
      this.write(moment(time, Math.max(0, 9 - Math.floor(Math.log10(step)))), "faint", x + 4, 12, 96);
    }
  }

  /** @param {Thread} thread @param {number} top */
  thread({ label, states, calls, marks }, top) {
    const { left, pitch } = this.view;
    const upper = statesHeight(pitch);
    this.write(label, "text", 6, top + pitch / 2, left - 12);
    this.row(states, STATES, top + 1, upper, false);
    this.row(calls, CALLS, top + 2 + upper, pitch - upper - 3, true);
    this.instants(marks, ({ kind }, x) => {
      const reach = Math.min(3, pitch / 5);
      this.pen.fillStyle = this.color(MARKS[kind].color);
      this.pen.fill(new Path2D(`M${x - reach} ${top}h${2 * reach}l${-reach} ${2 * reach}z`));
    });
  }

  /** Calls `draw` for the gravest cell at each pixel. @param {Cell[]} cells @param {(cell: Cell, x: number) => void} draw */
  instants(cells, draw) {
    let [lastX, gravest] = [-1, 0];
    for (let at = firstFrom(cells, this.view.start); cells[at]?.start <= this.view.end; at++) {
      const x = Math.floor(this.x(cells[at].start));
      if (x === lastX && cells[at].kind <= gravest) continue;
      [lastX, gravest] = [x, cells[at].kind];
      draw(cells[at], this.view.left + x);
    }
  }

  /**
   * Each column of pixels shows every kind in proportion to its time there, so that brief spans are
   * neither lost nor enlarged. With `isDiscrete`, a column with anything in it is kept visible.
   * @param {Cell[]} cells @param {Kind[]} kinds @param {number} top @param {number} height @param {boolean} isDiscrete
   */
  row(cells, kinds, top, height, isDiscrete) {
    const { start, end, left, width } = this.view;
    const wide = [];
    this.columns.fill(0);
    for (let at = firstFrom(cells, start); at < cells.length && cells[at].start <= end; at++) {
      const cell = cells[at];
      const [from, to] = [this.x(cell.start), this.x(cell.end)];
      if (cell.times) {
        const length = cell.end - cell.start || 1;
        for (let kind = 0; kind < KINDS; kind++) this.spread(from, to, kind, cell.times[kind] / length);
      } else if (to - from > 6) wide.push({ cell, from, to });
      else this.spread(from, to, cell.kind, 1);
    }
    for (let x = 0; x < width; x++) {
      let [bottom, total] = [top + height, 0];
      for (let kind = 0; kind < kinds.length; kind++) total += this.columns[x * KINDS + kind];
      const stretch = height * (isDiscrete && total > 0 ? Math.max(1, (height < 6 ? 1 : 0.4) / total) : 1);
      for (let kind = 0; total > 0 && kind < kinds.length; kind++) {
        const part = this.columns[x * KINDS + kind] * stretch;
        if (part > 0) this.box(kinds[kind].color, left + x, (bottom -= part), 1, part);
      }
    }
    for (const { cell, from, to } of wide) {
      // A long call is drawn pale, or it would outweigh the state above it.
      this.pen.globalAlpha = isDiscrete ? 0.25 : 1;
      this.box(kinds[cell.kind].color, left + from, top, to - from, height);
      this.pen.globalAlpha = 1;
      if (isDiscrete) this.box(kinds[cell.kind].color, left + from, top, 1, height);
      // Why a thread is runnable matters less than what it is blocked on, and would crowd the picture.
      if (height < 10 || to - from < (kinds[cell.kind].name === "runnable" ? 240 : 36)) continue;
      this.write(caption(cell.text), "text", left + from + 4, top + height / 2 + 1, to - from - 8, 14);
    }
  }

  /** @param {number} from @param {number} to @param {number} kind @param {number} share */
  spread(from, to, kind, share) {
    for (let x = Math.floor(from); share > 0 && x < to; x++) {
      this.columns[x * KINDS + kind] += (Math.min(to, x + 1) - Math.max(from, x)) * share;
    }
  }
}

/** A call's name and note, or all of any other text. @param {string} text */
function caption(text) {
  const [call, note] = text.split("\n");
  if (note === undefined) return text;
  return call.split("(")[0] + (note && `: ${note}`);
}
