// The problems that were asked for and are not tuned.

import { call } from "./api.js";
import { action, empty, fill, h, heading, note, table } from "./dom.js";
import { followJobs, jobCell } from "./following.js";
import { count, deviceName, moment } from "./format.js";
import { submit } from "./jobs.js";
import { deviceFilter, filters } from "./lists.js";
import { formAddress, summary, title } from "./problems.js";
import { openForm } from "./tune.js";

const MOST = 200;

export async function missesPage({ query, signal }) {
  const [misses, devices] = await Promise.all([
    call("/misses", { query: { limit: MOST, ...query } }),
    call("/devices"),
  ]);
  const button = (miss) =>
    action("Tune", (cell) => tune(miss, cell, signal), { "aria-label": `Tune ${title(miss.problem)}` });
  const list = table(misses, {
    Problem: (miss) => summary(miss.problem, formAddress(miss)),
    Device: (miss) => deviceName(miss.device),
    Misses: (miss) => count(miss.count),
    Last: (miss) => moment(miss.last_missed_at),
    Action: (miss) => (miss.job_id ? jobCell({ id: miss.job_id, state: "queued" }) : button(miss)),
  });
  followJobs(signal);
  return [
    heading("Misses"),
    note(`Problems that /best was asked for and that are still not tuned: up to ${MOST}, the most missed first.`),
    filters("/misses", deviceFilter(devices, query.device)),
    h("div", { class: "card misses" }, misses.length ? list : empty("There are no misses.")),
  ];
}

async function tune(miss, cell, signal) {
  try {
    const { job, address } = await submit({ ...miss.problem, device: miss.device.key });
    fill(cell, job ? jobCell(job) : h("a", { href: address }, "Already tuned"));
    cell.querySelector("a").focus({ preventScroll: true });
  } catch (error) {
    if (!error.field?.startsWith("budget") || signal.aborted) throw error;
    openForm(miss, error); // only the form has a budget to raise
  }
}
