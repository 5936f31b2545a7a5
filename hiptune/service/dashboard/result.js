// One result's page.

import { call, download, send, text } from "./api.js";
import { action, card, facts, failure, h, heading, note, notice, table } from "./dom.js";
import { bandwidth, bytes, count, counted, deviceName, duration, figure, flops, moment } from "./format.js";
import { formAddress, SOURCE, title, traits, written } from "./problems.js";
import { bestLink, isFormer, speedup, templatesOf, tunedAt, warnings } from "./results.js";
import { rooflineCard } from "./roofline.js";
import { bandsCards, curveCard, spansCard } from "./spans.js";
import { failuresCard, parametersCard, progressCard } from "./trials.js";

const BINARIES = { hip: "hsaco", cuda: "cubin", cpu: "so" };

export async function resultPage({ id, query, signal }) {
  const path = `/results/${id}`;
  const [result, trials, source, devices] = await Promise.all([
    call(path),
    call(`${path}/trials`),
    text(`${path}/source`).then(sourceView, (error) => failure(error.message)), // a damaged result can still be deleted
    call("/devices"),
  ]);
  const device = devices.find(({ key }) => key === result.device.key);
  const charts = result.timing && [
    figures(result, trials),
    result.spans
      ? [curveCard(result, device, signal), spansCard(result), bandsCards(result, trials, signal)]
      : [
          h("div", { class: "columns" }, progressCard(trials, signal), rooflineCard(result, device, signal)),
          parametersCard(result, trials, signal),
        ],
  ];
  return [
    h(
      "div",
      { class: "row apart" },
      heading(title(result.problem), traits(result.problem), warnings(result)),
      h(
        "div",
        { class: "row" },
        compareLink(result),
        searchLink(result, "button"),
        result.match === "exact" && deleteButton(result, signal),
      ),
    ),
    h(
      "div",
      { class: "row apart" },
      note(`${templatesOf(result)} on ${deviceName(result.device)} · `, moment(tunedAt(result))),
      downloads(result, path),
    ),
    notices(result, device, query.stored),
    charts,
    launchCard(result),
    h("div", { class: "columns" }, card("Problem", listed(result.problem), operands(result)), originCard(result)),
    failuresCard(trials),
    card("Source", source),
  ];
}

const sourceView = (source) => h("pre", { tabindex: 0, role: "region", "aria-label": "Source code" }, source);

function searchLink(result, kind) {
  if (result.problem.op === SOURCE) return null;
  const href = formAddress(result, { force: true });
  return h("a", { href, class: kind }, result.match === "exact" ? "Search again" : "Tune");
}

function compareLink(result) {
  const possible = result.problem.op !== SOURCE && result.timing && !isFormer(result) && !speedup(result.timing);
  return possible && h("a", { href: formAddress(result, { compare: true }), class: "button" }, "Compare");
}

function deleteButton(result, signal) {
  const sequel = isFormer(result)
    ? "The current best stays."
    : "The problem's next best result takes over. With none, the problem is no longer tuned.";
  const remove = async () => {
    if (!confirm(`Delete this result of ${title(result.problem)} for good?\n\n${sequel}`)) return;
    await send(`/results/${result.id}`, { method: "DELETE" });
    if (!signal.aborted) location.replace("#/results");
  };
  return action("Delete", remove, { class: "bad" });
}

/** `answered` says that this result was the answer to a request to tune. */
function notices(result, device, answered) {
  const change =
    result.compiler === device.compiler
      ? `${result.spans ? "one of its templates" : "its template"}, ${templatesOf(result)}, has changed or been removed since its search`
      : `it was compiled by ${result.compiler}, and the device now has ${device.compiler}`;
  return [
    answered && notice("No search ran, because this stored result answers the request. ", searchLink(result)),
    result.problem.op === SOURCE &&
      note(
        "Only hiptune.tune_source, given this kernel's file, can search again. The default config is the first of its space.",
      ),
    isFormer(result) && notice("This is a former winner: look-ups now get another result. ", bestLink(result)),
    result.stale && notice(`This result is stale: ${change}. It still works, but a new search may do better.`),
  ];
}

function figures({ timing, search, template, spans }, trials) {
  // The charts show the trials of every search that ended in this result. Once those are pruned, a summary is left.
  const failures = trials.filter((trial) => trial.outcome !== "ok");
  const tally = trials.length ? { trials: trials.length, failed: failures.length } : search;
  const mayHaveFailed = failures.some((trial) => trial.template === template);
  const all = {
    "Median time": [duration(timing.median_us), spans && h("small", {}, `with ${counted(spans.at(-1).m, "token")}`)],
    Arithmetic: timing.tflops > 0 && flops(timing.tflops),
    "Memory traffic": bandwidth(timing.gbytes_per_s),
    "Gain over the default": !spans && gain(timing, mayHaveFailed),
    "Against the vendor": comparison(timing),
    Trials: tally && [count(tally.trials), h("small", {}, `${tally.failed ? count(tally.failed) : "none"} failed`)],
    "Latest search": search && duration(search.seconds * 1e6),
  };
  return facts(all, "figures");
}

function gain({ default_us, median_us }, mayHaveFailed) {
  const because = (reason) => h("small", {}, `The default config ${reason}`);
  if (!default_us)
    return ["Not measured", because(`${mayHaveFailed ? "failed, or " : ""}was not tried before the search ended`)];
  if (default_us < 1.01 * median_us) return ["None", because("is as fast")];
  return [`${figure(default_us / median_us)}× faster`, because(`took ${duration(default_us)}`)];
}

function comparison(timing) {
  if (!speedup(timing)) return timing.vendor_note && ["Not measured", h("small", {}, timing.vendor_note)];
  const times = `${timing.vendor} took ${duration(timing.vendor_us)}, and this ${duration(timing.compared_us)}`;
  return [`${speedup(timing)} as fast`, h("small", {}, times)];
}

function downloads(result, path) {
  const stem = `${result.template}-${result.id.slice(0, 8)}`;
  const file = (label, route, suffix) =>
    action(label, () => download(path + route, `${stem}.${suffix}`), {
      class: "download",
      "aria-label": `Download ${label}`,
    });
  const stored = result.match === "exact";
  return h(
    "div",
    { class: "row" },
    file("Plan", "", "json"),
    file("Source", "/source", "hip"),
    stored && file("Binary", "/binary", result.spans ? "tar" : BINARIES[result.device.backend]),
    stored && result.device.backend !== "cpu" && result.problem.op !== SOURCE && file("C++ header", "/header", "hpp"),
    stored && file("T4 trials", "/t4", "t4.json"),
  );
}

function listed(values) {
  return facts(Object.fromEntries(Object.entries(values).map(([name, value]) => [name, written(value)])), "chips");
}

function launchCard(result) {
  const argument = (each) => {
    if (each.kind === "scalar") return each.value;
    const place = each.offset ? `${each.name} + ${each.offset}` : each.name;
    return each.kind === "buffer" ? place : `${each.kind}(${place})`;
  };
  const launches = table(result.launches, {
    Kernel: (launch) => h("code", {}, launch.binds ? `${launch.kernel} (once, in bind)` : launch.kernel),
    Grid: (launch) => written(launch.grid),
    Block: (launch) => written(launch.block),
    Cluster: (launch) => written(launch.cluster),
    "Dynamic shared": (launch) => bytes(launch.shared_bytes),
    Arguments: (launch) => h("code", {}, launch.args.map(argument).join(", ")),
  });
  const packed = result.packed_bytes ? `. Packed weights: ${bytes(result.packed_bytes)}` : "";
  const memory = note(`Workspace: ${bytes(result.workspace_bytes)}${packed}`);
  const scope = result.spans && note(`These are the launches for ${counted(result.problem.m, "token")}.`);
  return card("Launch config", scope, listed(result.config), launches, memory);
}

function operands(result) {
  return table(result.operands, {
    Operand: (operand) => operand.name,
    Type: (operand) => operand.dtype,
    Shape: (operand) => written(operand.shape),
    Strides: (operand) => operand.strides.join(", "),
  });
}

function originCard({ id, device, compiler, compile_options, source_sha256, timing }) {
  return card(
    "Origin",
    facts({
      Id: h("code", {}, id),
      Device: h("code", {}, device.key),
      Compiler: compiler,
      Options: h("code", {}, compile_options.join(" ")),
      "Source SHA-256": h("code", {}, source_sha256),
      Timing: timing && `${timing.samples} samples, from ${duration(timing.min_us)} to ${duration(timing.max_us)}`,
    }),
  );
}
