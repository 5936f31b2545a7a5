// The list of results.

import { call } from "./api.js";
import { badge, empty, h, heading, note, table } from "./dom.js";
import { bandwidth, deviceName, duration, figure, flops, moment } from "./format.js";
import { ANY, select } from "./forms.js";
import { deviceFilter, filters, PAGE, pager } from "./lists.js";
import { ops, settings, SOURCE, summary } from "./problems.js";

const STALE = "A stale result's template or compiler has changed since its search, so a new search may do better.";

export async function resultsPage({ query }) {
  const [page, devices, templates] = await Promise.all([
    call("/results", { query: { limit: PAGE, best: true, ...query } }),
    call("/devices"),
    call("/templates"),
  ]);
  // The service takes other spellings too, such as `GEMM`, `half` and `yes`.
  const dtype = query.dtype && (page.items[0]?.problem.dtype ?? query.dtype.toLowerCase());
  const flag = (text) => text && String(/^(1|t|y|on)/i.test(text));
  const controls = filters(
    "/results",
    select("op", "Operation", [ANY, ...ops.keys(), SOURCE], query.op?.toLowerCase()),
    select("dtype", "Type", [ANY, ...settings.dtypes], dtype),
    select(
      "template",
      "Template",
      [ANY, ...templates.map(({ name }) => name).sort(), SOURCE],
      query.template?.toLowerCase(),
    ),
    deviceFilter(devices, query.device),
    select("stale", "Freshness", [ANY, ["false", "fresh"], ["true", "stale"]], flag(query.stale)),
    flag(query.due) === "true" && select("due", "Due for a search", [ANY, ["true", "due"]], "true"),
    select(
      "best",
      "Former winners",
      [
        ["", "hidden"],
        ["false", "shown"],
      ],
      flag(query.best) === "false" && "false",
    ),
  );
  const none = Object.keys(query).length
    ? empty("No result matches. ", h("a", { href: "#/results" }, "Clear the filters"))
    : empty("Nothing is tuned yet. ", h("a", { href: "#/" }, "Tune a problem"));
  const list = table(page.items, {
    Problem: (result) => summary(result.problem, `#/results/${result.id}`),
    Device: (result) => deviceName(result.device),
    Template: (result) => h("div", { class: "marks" }, templatesOf(result), warnings(result), bestLink(result)),
    Time: ({ timing }) => timing && duration(timing.median_us),
    Rate: ({ timing }) => timing && (timing.tflops ? flops(timing.tflops) : bandwidth(timing.gbytes_per_s)),
    ...(page.items.some(({ timing }) => speedup(timing)) && { "Against the vendor": ({ timing }) => speedup(timing) }),
    Tuned: (result) => moment(tunedAt(result)),
  });
  return [
    heading("Results"),
    controls,
    h("div", { class: "card stack" }, page.items.length ? list : none, pager("/results", query, page.next)),
    page.items.some((result) => result.stale) && note(STALE, " Until then it is still served, and still works."),
  ];
}

/** The spans of a range may use several. */
export const templatesOf = (result) => [...new Set((result.spans ?? [result]).map((it) => it.template))].join(", ");

/** A later search that keeps the winner leaves its `created_at` as it was. */
export const tunedAt = (result) => result.search?.finished_at ?? result.created_at;

/** How many times as fast as the vendor's library, in the run that timed both. */
export const speedup = (timing) => timing?.vendor_us && `${figure(timing.vendor_us / timing.compared_us)}×`;

export const isFormer = (result) => Boolean(result.best_id) && result.best_id !== result.id;

export const bestLink = (result) => isFormer(result) && h("a", { href: `#/results/${result.best_id}` }, "Current best");

export function warnings(result) {
  return [
    isFormer(result) && badge("former winner", "warning"),
    result.stale && h("span", { class: "badge warning", title: STALE }, "stale"),
    result.search?.complete === false && badge("search cancelled", "warning"),
    !result.verified && badge(`unverified ${result.match} plan`, "warning"),
  ];
}
