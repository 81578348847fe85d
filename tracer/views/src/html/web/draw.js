// Draws the part of the timeline that is in view.

import { CALLS, KINDS, MARKS, STATES, firstFrom } from "./data.js";
import { moment } from "./dom.js";
/** @import { Cell, Detail, Flow, Kind, Lane, Span, Wait } from "./data.js" */

export const AXIS = 24;
/** More arrows than this would hide the lanes. */
const MOST_ARROWS = 200;
/** A wait that takes fewer pixels gets no arrow. */
const SHORTEST_WAIT = 8;
/** Arrows that are closer together than this would merge. */
const ARROW_GAP = 12;
const FONT = "11px system-ui, sans-serif";

/**
 * @typedef {object} Viewport Lengths are CSS pixels.
 * @property {number} start
 * @property {number} end
 * @property {number} left The width of the lanes' names.
 * @property {number} width That of the time axis.
 * @property {number} height
 * @property {number} scroll
 * @property {number} pitch The height of a lane.
 */

/** @typedef {Span & {kind?: number}} Instant */

/** A lane has its states above and its calls below. @param {number} pitch */
const statesHeight = (pitch) => (pitch < 20 ? pitch - 6 : pitch / 2);

export class Drawing {
  /** @param {HTMLCanvasElement} canvas @param {Viewport} view @param {Detail[]} details */
  constructor(canvas, view, details) {
    this.view = view;
    this.details = details;
    this.scale = view.width / (view.end - view.start);
    this.columns = new Float32Array(view.width * KINDS);
    const style = getComputedStyle(canvas);
    /** @type {Record<string, string>} */
    const colors = {};
    /** @param {string} name */
    this.color = (name) => (colors[name] ??= style.getPropertyValue(`--${name}`));
    canvas.width = (view.left + view.width) * devicePixelRatio;
    canvas.height = view.height * devicePixelRatio;
    canvas.style.width = `${view.left + view.width}px`;
    canvas.style.height = `${view.height}px`;
    this.pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    this.pen.scale(devicePixelRatio, devicePixelRatio);
    this.pen.font = FONT;
    this.pen.textBaseline = "middle";
  }

  /** @param {Lane[]} lanes @param {Map<Lane, Span[]> | undefined} matches */
  lanes(lanes, matches) {
    const { left, width, height, scroll, pitch } = this.view;
    for (let index = Math.floor(scroll / pitch); index < lanes.length && this.top(index) <= height; index++) {
      const top = this.top(index);
      if (index % 2) this.box("panel", 0, top, left + width, pitch);
      this.lane(lanes[index], top);
      this.instants(matches?.get(lanes[index]) ?? [], (_, x) => this.box("match", x - 1, top, 3, pitch - 1));
    }
  }

  /** @param {Cell[]} losses */
  losses(losses) {
    this.instants(losses, (_, x) => {
      this.box("alarm", x, AXIS - 8, 2, 8);
      this.faintly(() => this.box("alarm", x, AXIS, 1, this.view.height));
    });
  }

  /** @param {Span} span */
  selection({ start, end }) {
    this.faintly(() => this.box("memory", this.view.left + this.x(start), 0, this.x(end) - this.x(start), this.view.height));
  }

  /** @param {number} index Of the lane. @param {?number} time */
  pin(index, time) {
    const { start, end, left, width, pitch } = this.view;
    this.pen.strokeStyle = this.color("text");
    this.pen.strokeRect(0.5, this.top(index) + 0.5, left + width - 1, pitch - 1);
    if (time !== null && time >= start && time <= end) this.box("text", left + this.x(time) - 1, this.top(index) - 3, 2, pitch + 6);
  }

  /** From each wake to its poll, and from each waiter to who keeps it waiting. @param {Flow[]} flows @param {Wait[]} waits @param {Lane[]} lanes */
  arrows(flows, waits, lanes) {
    const { start, end, left, pitch } = this.view;
    const middles = new Map(lanes.map((lane, index) => [lane, this.top(index) + statesHeight(pitch) / 2 + 1]));
    /** @param {Lane} lane */
    const y = (lane) => middles.get(lane) ?? 0;
    const wakes = flows.filter(({ from, woken, to, polled }) => woken >= start && polled <= end && middles.has(from) && middles.has(to));
    /** Of arrows that share a column and a lane, only the first is drawn. @type {Set<string>} */
    const taken = new Set();
    /** @param {number} x @param {Lane} lane */
    const claim = (x, lane) => {
      const [before, here, after] = [-1, 0, 1].map((step) => `${Math.floor(x / ARROW_GAP) + step} ${lane.index}`);
      return !taken.has(before) && !taken.has(here) && !taken.has(after) && Boolean(taken.add(here));
    };
    for (const { from, woken, to, polled } of wakes.length <= MOST_ARROWS ? wakes : []) {
      if (claim(this.x(polled), to)) this.arrow("faint", left + this.x(woken), y(from), left + this.x(polled), y(to));
    }
    taken.clear();
    const long = waits.filter((wait) => this.x(wait.end) - this.x(wait.start) >= SHORTEST_WAIT && middles.has(wait.waiter) && middles.has(wait.other));
    for (const wait of long.slice(0, MOST_ARROWS)) {
      // Those of a cycle have the same span, and would hide each other in its middle.
      const share = 0.95 - 0.05 * (wait.waiter.index % 9);
      const x = left + this.x(wait.start) + (this.x(wait.end) - this.x(wait.start)) * share;
      if (claim(x, wait.other)) this.arrow("text", x, y(wait.waiter), x, y(wait.other));
    }
  }

  /** @param {string} color @param {[fromX: number, fromY: number, toX: number, toY: number]} ends */
  arrow(color, ...[fromX, fromY, toX, toY]) {
    const back = toY < fromY ? 7 : -7;
    this.pen.strokeStyle = this.pen.fillStyle = this.color(color);
    this.pen.stroke(new Path2D(`M${fromX} ${fromY}L${toX} ${toY}`));
    this.pen.fill(new Path2D(`M${toX} ${toY}l-3.5 ${back}h7z M${fromX - 2} ${fromY - 2}h4v4h-4z`));
  }

  /** @param {() => void} draw */
  faintly(draw) {
    this.pen.globalAlpha = 0.25;
    draw();
    this.pen.globalAlpha = 1;
  }

  /** @param {number} index Of a lane. */
  top(index) {
    return AXIS + index * this.view.pitch - this.view.scroll;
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

  /** A name that does not fit is cut before its id. @param {string} label @param {number} y */
  label(label, y) {
    const [, name, id] = /^(.*?)(\[\d+\])?$/s.exec(label) ?? [];
    const room = this.view.left - 10;
    const nameRoom = room - (id ? this.pen.measureText(id).width : 0);
    this.write(name, "text", 6, y, nameRoom, 3);
    if (id) this.write(id, "faint", 6 + Math.min(nameRoom, this.pen.measureText(name).width), y, room);
  }

  /** @param {Lane} lane @param {number} top */
  lane({ label, states, calls, marks, isJob }, top) {
    const { pitch } = this.view;
    const upper = statesHeight(pitch);
    this.label(label, top + pitch / 2);
    // A job's polls may be far briefer than a pixel, and it has nothing between them.
    if (isJob) this.instants(states, ({ kind = 0 }, x) => this.box(STATES[kind].color, x, top + 1, 1.5, upper));
    this.row(states, STATES, top + 1, upper, false);
    this.row(calls, CALLS, top + 2 + upper, pitch - upper - 3, true);
    this.instants(marks, ({ kind = 0 }, x) => {
      const reach = Math.min(3, pitch / 5);
      this.pen.fillStyle = this.color(MARKS[kind].color);
      this.pen.fill(new Path2D(`M${x - reach} ${top}h${2 * reach}l${-reach} ${2 * reach}z`));
    });
  }

  /** Calls `draw` for the gravest cell at each pixel. @param {Instant[]} cells @param {(cell: Instant, x: number) => void} draw */
  instants(cells, draw) {
    let [lastX, gravest] = [-1, 0];
    for (let at = firstFrom(cells, this.view.start); cells[at]?.start <= this.view.end; at++) {
      const x = Math.floor(this.x(cells[at].start));
      const kind = cells[at].kind ?? 0;
      if (x === lastX && kind <= gravest) continue;
      lastX = x;
      gravest = kind;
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
      const from = this.x(cell.start);
      const to = this.x(cell.end);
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
      this.write(caption(this.details[cell.detail], isDiscrete), "text", left + from + 4, top + height / 2 + 1, to - from - 8, 14);
    }
  }

  /** @param {number} from @param {number} to @param {number} kind @param {number} share */
  spread(from, to, kind, share) {
    for (let x = Math.floor(from); share > 0 && x < to; x++) {
      this.columns[x * KINDS + kind] += (Math.min(to, x + 1) - Math.max(from, x)) * share;
    }
  }
}

/** @param {Detail} detail @param {boolean} isCall */
function caption([text, note], isCall) {
  return isCall ? text.split("(")[0] + (note && `: ${note}`) : text;
}
