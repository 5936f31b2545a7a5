// Cells that follow a job to its result, in the lists that start jobs.

import { call } from "./api.js";
import { h, patch } from "./dom.js";
import { counted } from "./format.js";
import { everySecond } from "./live.js";

const MOST_IDS = 100; // in one request

/** These jobs by id, less any that have been pruned. */
export async function jobsById(ids) {
  const [wanted, found] = [[...new Set(ids)], new Map()];
  while (wanted.length) {
    const page = await call("/jobs", { query: { id: wanted.splice(0, MOST_IDS), limit: MOST_IDS } });
    for (const job of page.items) found.set(job.id, job);
  }
  return found;
}

/** It stays up to date on a page that has called `followJobs`. */
export function jobCell(job) {
  return h("span", { "data-follows": !job.finished_at && job.id }, standing(job));
}

export function followJobs(signal) {
  everySecond(signal, async () => {
    // A log may queue a thousand jobs, so only the cells near the screen are asked about.
    const near = (cell) => Math.abs(cell.getBoundingClientRect().top) < 3 * innerHeight;
    const cells = [...document.querySelectorAll("[data-follows]")].filter(near);
    const jobs = await jobsById(cells.map((cell) => cell.dataset.follows));
    for (const cell of cells) {
      const job = jobs.get(cell.dataset.follows);
      patch(cell, job ? jobCell(job) : h("span", {}, "Its job has been deleted"));
    }
  });
}

function standing({ id, state, progress, result }) {
  if (state === "done" && result) return h("a", { href: `#/results/${result.id}` }, "Tuned");
  const words = state[0].toUpperCase() + state.slice(1);
  const trials = state === "running" && `, ${counted(progress.trials, "trial")}`;
  return h("a", { href: `#/jobs/${id}`, class: state === "failed" && "bad" }, words, trials);
}
