// What a range's page has in place of one problem's charts: time against m, the spans, and each band's search.

import { chart, color, logAxis, plain, themed } from "./charts.js";
import { card, fill, h, note, table } from "./dom.js";
import { between, counted, duration, figure } from "./format.js";
import { fields, select } from "./forms.js";
import { arithmetic, sources } from "./roofline.js";
import { parametersCard, progressCard, settingsOf } from "./trials.js";

export function curveCard({ problem, spans }, device, signal) {
  const peak = arithmetic(device, problem.dtype);
  const share = (point) =>
    Math.max(point.gbytes_per_s / device.memory_gbytes_per_s, peak.known ? point.tflops / peak.tflops : 0);
  const points = spans.flatMap((span) => span.points.map((point) => ({ ...point, span, share: share(point) })));
  const [counts, floor] = [points.map(({ m }) => m), points.map((point) => point.median_us * point.share)];
  const percent = (point) => `${figure(100 * point.share)}%`;
  const line = { color: themed("--soft"), width: 2, dash: peak.known ? "solid" : "dash" };
  const templates = [...new Set(spans.map((span) => span.template))];
  const traces = spans.map((span) => {
    const own = points.filter((point) => point.span === span);
    return {
      name: plain(span.template),
      showlegend: span === spans.find(({ template }) => template === span.template),
      legendgroup: span.template,
      mode: "lines+markers",
      x: own.map(({ m }) => m),
      y: own.map((point) => point.median_us),
      line: { color: color(templates.indexOf(span.template)) },
      text: own.map((it) => `${counted(it.m, "token")}: ${duration(it.median_us)}<br>${percent(it)} of the roofline`),
      hoverinfo: "text",
    };
  });
  traces.push({ name: "roofline", mode: "lines", x: counts, y: floor, line, hoverinfo: "skip" });
  const axes = [logAxis("m, the count of tokens", counts), logAxis("µs", [...floor, ...points.map((it) => it.median_us)])];
  const lowest = points.reduce((least, point) => (point.share < least.share ? point : least));
  const limits = peak.known
    ? `The roofline is the time of the memory's traffic or of the ${peak.name} arithmetic, whichever is longer.`
    : `This device's ${problem.dtype} peak is not known, so the roofline is only the time of the memory's traffic.`;
  const story = `The kernels are furthest from it with ${counted(lowest.m, "token")}, at ${percent(lowest)} of its speed.`;
  return card(
    "Time against m",
    chart("Time against m, with the roofline", traces, ...axes, signal),
    note(`A line joins the counts of one span. ${limits} ${story}`),
    sources(device, peak),
  );
}

export function spansCard({ spans }) {
  const list = table(spans, {
    Tokens: (span) => between(span.m_min, span.m),
    "Time at its end": (span) => duration(span.timing.median_us),
    Template: (span) => span.template,
    Config: (span) => settingsOf(span).join(", "),
  });
  return h("details", { class: "card" }, h("summary", {}, counted(spans.length, "span")), list);
}

/** Trials compare only within the band of counts that they were timed on. */
export function bandsCards(result, trials, signal) {
  if (!trials.length) return progressCard(trials, signal);
  const bandOf = (trial) => between(...trial.span);
  const bands = [...new Set(trials.toSorted((one, other) => other.span[1] - one.span[1]).map(bandOf))];
  const [chooser, cards] = [select("band", "Tokens", bands), h("div", { class: "stack" })];
  chooser.onchange = () => {
    const own = trials.filter((trial) => bandOf(trial) === chooser.querySelector("select").value);
    fill(cards, progressCard(own, signal), parametersCard(result, own, signal));
  };
  chooser.onchange();
  const about = note("Each band of counts has a search of its own. A trial's time is a mean over its band.");
  return [card("Searches", about, fields(chooser)), cards];
}
