// The curves of threads and memory, above the timeline and on its time axis.

import { grouped, known, size } from "./dom.js";
/** @import { Point } from "./data.js" */
/** @import { Drawing } from "./draw.js" */

export const CURVE_HEIGHT = 36;

/** @typedef {{name: string, color: string, value: (point: Point) => ?number, unit: (value: number) => string, most: number}} Curve */

/** Those that the trace has. @param {Point[]} points @returns {Curve[]} */
export function curvesOf(points) {
  /** @type {Omit<Curve, "most">[]} */
  const curves = [
    { name: "threads", color: "running", value: (point) => point.threads, unit: grouped },
    { name: "memory in use", color: "memory", value: (point) => point.anonymous, unit: size },
    { name: "address space", color: "call", value: (point) => point.mapped, unit: size },
  ];
  return curves.map((curve) => ({ ...curve, most: Math.max(0, ...points.map((point) => curve.value(point) ?? 0)) })).filter(({ most }) => most > 0);
}

/** @param {Drawing} drawing @param {Curve[]} curves @param {Point[]} points */
export function drawCurves(drawing, curves, points) {
  const { start, end, left, width } = drawing.view;
  curves.forEach(({ name, color, value, unit, most }, index) => {
    const bottom = (index + 1) * CURVE_HEIGHT - 1;
    drawing.write(name, "text", 6, bottom - 24, left - 12);
    drawing.write(`up to ${unit(most)}`, "faint", 6, bottom - 10, left - 12);
    drawing.box("line", 0, bottom, left + width, 1);
    points.forEach((point, at) => {
      const until = points[at + 1]?.ts ?? Infinity;
      if (until < start || point.ts > end) return;
      const [x, height] = [Math.floor(drawing.x(point.ts)), ((value(point) ?? 0) / most) * (CURVE_HEIGHT - 6)];
      const length = Math.floor(drawing.x(until)) - x;
      drawing.faintly(() => drawing.box(color, left + x, bottom - height, length, height));
      if (height > 0) drawing.box(color, left + x, bottom - height, Math.max(1, length), 1.5);
    });
  });
}

/** @param {Curve[]} curves @param {Point[]} points @param {number} time */
export function valuesAt(curves, points, time) {
  const point = points.findLast(({ ts }) => ts <= time);
  return curves.map(({ name, value, unit }) => `${name}: ${known(point ? value(point) : null, unit)}`);
}
