// Jobs as they run: the list, and one job's page.

import { call } from "./api.js";
import { action, badge, card, empty, facts, failure, fill, h, heading, note, notice, table } from "./dom.js";
import { jobsById } from "./following.js";
import { count, counted, deviceName, duration, figure, moment } from "./format.js";
import { ANY, select } from "./forms.js";
import { filters, PAGE, pager } from "./lists.js";
import { live } from "./live.js";
import { formAddress, summary, title, traits } from "./problems.js";

const STATES = ["queued", "running", "done", "failed", "cancelled"];
const LATEST = 5;
const HOLD_MS = 5000;
const stopping = new Set(); // the ids of the jobs that this tab has cancelled

/** Ask to tune. Gives the job, or else the stored result that answers, and the address of its page. */
export async function submit(json) {
  const answer = await call("/tune", { method: "POST", query: { wait: 0 }, json });
  if (answer.state) return { job: answer, address: `#/jobs/${answer.id}` };
  return { address: storedAddress(answer.id) };
}

/** There the page says that no search ran, and how to start one. */
export const storedAddress = (id) => `#/results/${id}?stored=true`;

export async function jobsPage({ query, signal }) {
  const state = query.state?.toLowerCase();
  const list = await steadyList(signal, { limit: PAGE, ...query }, (page) =>
    h("div", { class: "card stack" }, jobTable(page.items, state), pager("/jobs", query, page.next)),
  );
  return [heading("Jobs"), filters("/jobs", select("state", "State", [ANY, ...STATES], state)), list];
}

export function latestJobs(signal) {
  return steadyList(signal, { limit: LATEST }, (page) => jobTable(page.items));
}

/** Rows keep their places while someone is at their buttons, and a while after, so that a click never hits another. */
async function steadyList(signal, query, draw) {
  let [page, list, heldUntil] = [null, null, 0];
  const hold = () => (heldUntil = Date.now() + HOLD_MS);
  list = await live(signal, async () => {
    const fresh = await read(query);
    if (list?.querySelector("[data-title=Action]:is(:hover, :focus-within)")) hold();
    if (Date.now() > heldUntil) return draw((page = fresh));
    const jobs = await jobsById(page.items.map((job) => job.id));
    return draw({ ...page, items: page.items.map((job) => jobs.get(job.id) ?? job) });
  });
  list.addEventListener("click", hold, { capture: true });
  list.classList.add("jobs");
  return list;
}

/** The first page starts with the running jobs, which a long queue would otherwise bury. */
async function read(query) {
  const page = await call("/jobs", { query });
  if (query.state || query.cursor) return page;
  const running = (await call("/jobs", { query: { state: "running" } })).items;
  const others = page.items.filter((job) => !running.some(({ id }) => id === job.id));
  return { items: [...running, ...others], next: page.next };
}

function jobTable(jobs, state = "") {
  if (!jobs.length) return empty(`There are no ${state} jobs.`);
  return table(jobs, {
    Problem: (job) => summary(job.problem, `#/jobs/${job.id}`),
    Device: (job) => deviceName(job.device),
    State: (job) => badge(job.state, job.state),
    Progress: progress,
    Best: best,
    Submitted: (job) => moment(job.created_at),
    Action: (job) => nextStep(job) ?? h("a", { href: `#/jobs/${job.id}` }, "Details"),
  });
}

export function progress(job) {
  return [
    bar(job),
    h("p", { class: "one-line", title: job.error }, job.error ?? counted(job.progress.trials, "trial")),
  ];
}

export function jobPage({ id, signal }) {
  return live(signal, async () => {
    const job = await call(`/jobs/${id}`);
    if (job.state === "done" && job.result && !signal.aborted) location.replace(`#/results/${job.result.id}`);
    const devices = job.state === "queued" ? await call("/devices") : [];
    const unattended = devices.some((device) => device.key === job.device.key && !device.workers);
    const { trials, failed, seconds } = job.progress;
    const figures = {
      "Best so far": best(job),
      Trials: count(trials),
      Failed: count(failed),
      Seconds: figure(seconds),
    };
    const again = h("a", { href: formAddress(job) }, "Open the problem in the form");
    return h(
      "div",
      { class: "stack" },
      heading(title(job.problem), traits(job.problem)),
      note(deviceName(job.device), " · submitted ", moment(job.created_at)),
      facts(figures, "figures"),
      card(
        ["Job ", badge(job.state, job.state)],
        h(
          "div",
          { class: "stack" },
          bar(job),
          unattended && notice("No worker for this device is alive. The job waits until one joins."),
          job.error && failure(job.error),
        ),
        h("div", {}, nextStep(job) ?? again),
      ),
    );
  });
}

function best(job) {
  const us = job.result?.timing?.median_us ?? job.progress.best_us;
  return us == null ? "–" : duration(us);
}

function bar(job) {
  return job.state === "running" && h("progress", { value: job.progress.fraction, "aria-label": "Budget spent" });
}

function nextStep(job) {
  if (job.finished_at) return job.result && h("a", { href: `#/results/${job.result.id}` }, "Result");
  if (stopping.has(job.id)) return "Stopping…";
  const cancel = async (whole) => {
    await call(`/jobs/${job.id}`, { method: "DELETE", query: { wait: 0 } });
    stopping.add(job.id);
    fill(whole, "Stopping…");
  };
  const button = action("Cancel", cancel, { "aria-label": `Cancel ${title(job.problem)}` });
  button.dataset.key = job.id;
  return button;
}
