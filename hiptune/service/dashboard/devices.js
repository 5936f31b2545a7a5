// Every device that has had a worker, and what its workers are doing.

import { call } from "./api.js";
import { badge, card, empty, facts, h, heading, note, table } from "./dom.js";
import { jobsById } from "./following.js";
import { bandwidth, bytes, count, counted } from "./format.js";
import { progress } from "./jobs.js";
import { address } from "./lists.js";
import { live } from "./live.js";
import { summary } from "./problems.js";

export async function devicesPage({ signal }) {
  const list = await live(signal, async () => {
    const devices = await call("/devices");
    if (!devices.length) return empty("No worker has joined yet.");
    const jobs = await jobsById(devices.flatMap((device) => device.alive.flatMap((worker) => worker.job_id ?? [])));
    return h(
      "div",
      { class: "columns devices" },
      devices.map((device) => deviceCard(device, jobs)),
    );
  });
  return [heading("Devices"), list];
}

function deviceCard(device, jobs) {
  const nominal = device.backend === "cpu" ? " (nominal)" : "";
  return card(
    [device.name, " ", badge(counted(device.workers, "worker"), device.workers ? "done" : "warning")],
    facts({
      Key: h("code", {}, device.key),
      Target: `${device.backend} ${device.target}`,
      Compiler: device.compiler,
      "Compute units": device.compute_units,
      Clock: `${count(device.clock_mhz)} MHz${nominal}`,
      Memory: bytes(device.memory_bytes),
      Bandwidth: bandwidth(device.memory_gbytes_per_s) + nominal,
      "Last-level cache": bytes(device.cache_bytes),
      "Shared memory a block": bytes(device.shared_bytes_per_block),
      "Warp size": device.warp_size,
      "Matrix instructions": device.matrix,
    }),
    h("p", {}, h("a", { href: address("/results", { device: device.key }) }, "Its results")),
    workerTable(device.alive.map(({ id, job_id }) => ({ id, job: jobs.get(job_id) }))),
  );
}

function workerTable(workers) {
  if (!workers.length) return note("No worker is alive. Stored results are still served, and queued jobs wait.");
  return table(workers, {
    Worker: ({ id }) => h("code", {}, id),
    Job: ({ job }) => (job ? summary(job.problem, `#/jobs/${job.id}`) : "Idle"),
    Progress: ({ job }) => job && progress(job),
  });
}
