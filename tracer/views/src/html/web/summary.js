// The heading, the findings, the changes since a baseline, and the histograms.

import { button, byId, capital, counted, duration, el, fill, grouped, leftOut, prose, table } from "./dom.js";
import { showWorst } from "./worst.js";
/** @import { Distribution, Finding, Summary } from "./data.js" */
/** @import { Viewer } from "./viewer.js" */

/** @param {string[]} lines */
const list = (lines) => el("ul", ...lines.map((line) => el("li", ...prose(line))));

/** @param {Summary} summary */
export function showHeading({ command, backend, exit, start, end, events, lost, threads, cpus, filters, isRedacted }) {
  const title = command.join(" ") || "A trace";
  document.title = `${title} - tracer`;
  fill(byId("command"), title);
  const facts = [duration(end - start), counted(threads, "thread"), cpus && counted(cpus, "CPU"), counted(events, "event"), `${grouped(lost)} lost`, backend, exit];
  fill(byId("facts"), facts.filter(Boolean).join(" · "));
  byId("redaction").hidden = !isRedacted;
  const scope = el("p.faint", "The choice of time, threads and tasks holds for the totals too. The rest narrows only the timeline.");
  fill(byId("filters"), filters.length > 0 && el("div.card", el("h3", "This export is filtered"), el("ul", ...filters.map((line) => el("li", capital(line)))), scope));
}

/** @param {Viewer} viewer */
export function showFindings(viewer) {
  const { complete, warnings, findings, unchecked } = viewer.trace.summary;
  /** @param {Finding} finding */
  const card = (finding) => {
    const { kind, message, evidence, stack, remedy, symptom_of, severity, allowed } = finding;
    const note = severity === "fault" ? "" : allowed ? " (an allowed note)" : " (a note)";
    return el(
      `div.card.finding.${severity}`,
      button("Show on the timeline", () => showWorst(viewer, finding)),
      el("h3", capital(`${kind}${symptom_of ? `, a symptom of ${symptom_of}` : ""}${note}`.replaceAll("-", " "))),
      el("p", ...prose(message)),
      list(evidence),
      stack.length > 0 && el("ul.stack", el("li.faint", "Stack, innermost first:"), ...stack.map((frame) => el("li", frame))),
      el("p", el("span.faint", note ? "Hint: " : "Remedy: "), ...prose(remedy)),
    );
  };
  fill(
    byId("findings"),
    (warnings.length > 0 || !complete) && el("div.card.warning", el("h3", complete ? "Read with care" : "The trace is incomplete"), list(warnings)),
    ...findings.map(card),
    findings.every(({ severity }) => severity === "note") &&
      el("div", el("p", `${findings.length ? "No fault" : "Nothing"} was found. This trace could not have shown:`), list(unchecked)),
  );
}

/** @param {Summary} summary */
export function showChanges({ changes }) {
  byId("baseline").hidden = !changes;
  if (!changes) return;
  const rows = changes.rows.map(([before, after, change, what]) => [what, before, after, change]);
  fill(
    byId("changes"),
    el("p", "The baseline is ", el("code", changes.baseline), "."),
    changes.warnings.length > 0 && el("div.card.warning", el("h3", "In the baseline"), list(changes.warnings)),
    rows.length > 0 && el("div.card", table(["what", ">before", ">after", ">change"], rows)),
    leftOut(changes.leftOut, "smaller change"),
    el("p.faint", `${counted(rows.length + changes.leftOut, "figure")} changed, and ${grouped(changes.noisy)} stayed within noise.`),
  );
}

/** @param {Distribution} distribution */
function histogram({ count, p50_ns, p99_ns, max_ns, buckets }) {
  const most = Math.max(...buckets.map((bucket) => bucket.count));
  const rows = [];
  for (let below = buckets[0].below_ns; below <= buckets[buckets.length - 1].below_ns; below *= 2) {
    const here = buckets.find((bucket) => bucket.below_ns === below)?.count ?? 0;
    const length = el("div.count");
    length.style.width = here ? `max(1px, ${(100 * here) / most}%)` : "0";
    rows.push([`< ${duration(below)}`, grouped(here), length]);
  }
  const figures = `${grouped(count)} in all; median ${duration(p50_ns)}, p99 ${duration(p99_ns)}, longest ${duration(max_ns)}`;
  return el("div", el("p.faint", figures), table([">", ">", ""], rows));
}

/** @param {Summary} summary */
export function showHistograms({ histograms }) {
  const cards = histograms.map(([title, distribution]) => el("div.card", el("h3", capital(title)), histogram(distribution)));
  byId("distributions").hidden = cards.length === 0;
  fill(byId("histograms"), ...cards);
}
