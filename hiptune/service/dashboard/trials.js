// What a search tried: its progress, time against each parameter, and its failures.

import { chart, color, logAxis, plain, themed, WINNER } from "./charts.js";
import { badge, card, empty, fill, h, note, table } from "./dom.js";
import { between, count, counted, duration } from "./format.js";
import { fields, select } from "./forms.js";

const MOST_POINTS = 1000;
const MOST_FAILURES = 100;

const timed = (trials) => trials.map((trial, index) => ({ ...trial, number: index + 1 })).filter((it) => it.time_us);
const times = (trials) => trials.map((trial) => trial.time_us);
export const settingsOf = (trial) => Object.entries(trial.config).map(([name, value]) => `${name} ${value}`);
const templatesOf = (trials) => [...new Set(trials.map((trial) => trial.template))];
const byTime = (trials) => trials.toSorted((one, other) => one.time_us - other.time_us);
// The parameters of a user's own kernel may be words, such as `float4`.
const ascending = (one, other) => one - other || String(one).localeCompare(other, "en", { numeric: true });
const tick = (value) => (typeof value === "string" ? plain(value) : value);

/** A browser cannot draw 100,000 points. This keeps trials of every speed, from the fastest on. */
function thinned(trials) {
  const step = Math.ceil(trials.length / MOST_POINTS);
  const kept = byTime(trials).filter((_, index) => index % step === 0);
  return [kept, step > 1 && note(`One trial in ${step} is drawn.`)];
}

function points(trials, x, marker = {}) {
  // Two settings a line fit the smallest chart.
  const lines = (trial) => settingsOf(trial).map((setting, index) => (index % 2 ? ", " : "<br>") + plain(setting));
  const text = trials.map((trial) => `Trial ${trial.number}: ${duration(trial.time_us)}${lines(trial).join("")}`);
  return { mode: "markers", x: trials.map(x), y: times(trials), text, hoverinfo: "text", marker };
}

const dots = (index) => ({ color: color(index), size: 6, opacity: 0.65 });

export function progressCard(trials, signal) {
  const all = timed(trials);
  if (!all.length) return card("Search progress", empty("No timed trial is stored with this result."));
  const records = [];
  for (const trial of all) if (!(records.at(-1)?.time_us <= trial.time_us)) records.push(trial);
  const [first, best] = [records[0], records.at(-1)];
  const [drawn, thinning] = thinned(all);
  const traces = templatesOf(all).map((template, index) => ({
    ...points(
      drawn.filter((trial) => trial.template === template),
      (trial) => trial.number,
      dots(index),
    ),
    name: plain(template),
  }));
  traces.push({
    showlegend: false,
    mode: "lines",
    x: [...records.map((trial) => trial.number), trials.length],
    y: times([...records, best]),
    line: { shape: "hv", color: WINNER.color, width: 2 },
    hoverinfo: "skip",
  });
  const story =
    `The first timed trial took ${duration(first.time_us)}, and the fastest, number ${count(best.number)} of ` +
    `${count(trials.length)}, took ${duration(best.time_us)}.`;
  const x = { title: "trial", dtick: trials.length < 10 ? 1 : undefined };
  return card(
    "Search progress",
    chart("Each trial's time, and the best so far", traces, x, logAxis("µs", times(drawn)), signal),
    note("The line is the best so far. ", story, " Finalists are timed again, so the winner's time may differ."),
    thinning,
  );
}

export function parametersCard(result, trials, signal) {
  const all = timed(trials);
  if (!all.length) return null;
  const templates = templatesOf(all);
  const plots = h("div", { class: "stack" });
  const chooser = select("template", "Template", templates, templates.includes(result.template) && result.template);
  const draw = () => {
    const template = chooser.querySelector("select").value;
    const own = all.filter((trial) => trial.template === template);
    const winner = template === result.template && !result.spans && result;
    fill(plots, parameterCharts(own, templates.indexOf(template), winner, signal));
  };
  chooser.onchange = draw;
  draw();
  return card("Time against each parameter", templates.length > 1 && fields(chooser), plots);
}

function parameterCharts(trials, index, winner, signal) {
  const [drawn, thinning] = thinned(trials);
  const names = Object.keys(trials[0].config);
  const valuesOf = (name, among = trials) => [...new Set(among.map((it) => it.config[name]))].sort(ascending);
  const fixed = names.filter((name) => valuesOf(name).length === 1);
  const ranked = byTime(trials);
  const draw = (name) => {
    const fastest = valuesOf(name).map((value) => ranked.find((trial) => trial.config[name] === value));
    const x = (trial) => tick(trial.config[name]);
    const traces = [
      points(drawn, x, dots(index)),
      { ...points(fastest, x), mode: "lines", line: { color: themed("--soft"), width: 1 } },
    ];
    if (winner) traces.push({ x: [x(winner)], y: [winner.timing.median_us], marker: WINNER, hoverinfo: "skip" });
    const label = `Time against ${name}. The fastest trial has ${ranked[0].config[name]}.`;
    const axis = {
      title: name,
      type: "category",
      categoryarray: valuesOf(name, trials.concat(winner || [])).map(tick),
    };
    return chart(label, traces, axis, logAxis("µs", times(drawn)), signal);
  };
  return [
    h("div", { class: "multiples" }, names.filter((name) => !fixed.includes(name)).map(draw)),
    note(
      fixed.length < names.length && "A line joins each value's fastest trial. ",
      fixed.length < names.length && winner && "The diamond is the winner. ",
      fixed.length > 0 &&
        `The same in every trial: ${fixed.map((name) => `${name} ${trials[0].config[name]}`).join(", ")}.`,
    ),
    thinning,
  ];
}

export function failuresCard(trials) {
  const failed = trials.filter((trial) => trial.outcome !== "ok");
  const list = table(failed.slice(0, MOST_FAILURES), {
    Outcome: (trial) => badge(trial.outcome, "failed"),
    ...(failed[0]?.span && { Tokens: (trial) => between(...trial.span) }),
    Config: (trial) => `${trial.template}: ${settingsOf(trial).join(", ")}`,
    Detail: (trial) => h("pre", { tabindex: 0 }, trial.detail),
  });
  const rest = failed.length > MOST_FAILURES && note(`These are the first ${MOST_FAILURES}.`);
  const summary = h("summary", {}, counted(failed.length, "failed trial"));
  return failed.length > 0 && h("details", { class: "card" }, summary, list, rest);
}
