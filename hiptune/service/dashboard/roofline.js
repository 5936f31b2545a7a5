// A result's place under its device's ceilings. None of them is measured, and the page says where each comes from.

import { chart, logAxis, themed, WINNER } from "./charts.js";
import { card, h, note } from "./dom.js";
import { bandwidth, count, figure, flops } from "./format.js";
import { SOURCE } from "./problems.js";

/** The arithmetic ceiling. Unless it is `known` for this dtype, it is fp32's, and only a landmark. */
export function arithmetic(device, dtype) {
  const matrix = device.matrix_fma_per_clock[dtype];
  const fma = matrix ?? device.fma_per_clock;
  return {
    name: matrix ? `${dtype} matrix` : "fp32",
    known: Boolean(matrix) || dtype === "fp32",
    tflops: (2 * fma * device.compute_units * device.clock_mhz) / 1e6,
    sum: `${device.compute_units} units × ${count(device.clock_mhz)} MHz × ${count(fma)} multiply-adds a clock`,
  };
}

export function rooflineCard({ problem, timing }, device, signal) {
  const peak = arithmetic(device, problem.dtype);
  const memory = device.memory_gbytes_per_s;
  const memoryShare = timing.gbytes_per_s / memory;
  const percent = (share) => `${figure(100 * share)}%`;
  const ofMemory = `${percent(memoryShare)} of the memory's ${bandwidth(memory)}`;
  if (!timing.tflops) {
    const bar = h("progress", { value: memoryShare, "aria-label": "Share of the memory's bandwidth" });
    const story =
      problem.op === SOURCE
        ? `This kernel's arithmetic is not known. If it moves each array once, it reaches ${ofMemory}.`
        : `This op does no arithmetic. It reaches ${ofMemory}.`;
    return card("Roofline", bar, note(story), sources(device));
  }

  const intensity = (1000 * timing.tflops) / timing.gbytes_per_s;
  const ridge = (1000 * peak.tflops) / memory;
  const x = [Math.min(intensity, ridge) / 10, ridge, Math.max(intensity, ridge) * 10];
  const y = [(x[0] * memory) / 1000, peak.tflops, peak.tflops];
  const line = { color: themed("--soft"), width: 2, dash: peak.known ? "solid" : "dash" };
  const traces = [
    { name: `memory and ${peak.name} ceilings`, mode: "lines", x, y, line, hoverinfo: "skip" },
    {
      name: "this kernel",
      mode: "markers",
      x: [intensity],
      y: [timing.tflops],
      marker: WINNER,
      text: `${flops(timing.tflops)} at ${figure(intensity)} FLOP a byte`,
      hoverinfo: "text",
    },
  ];
  const axes = [logAxis("FLOP a byte", x), logAxis("TFLOP/s", [...y, timing.tflops])];
  const story = peak.known
    ? `It reaches ${percent(timing.tflops / peak.tflops)} of the ${peak.name} peak of ${flops(peak.tflops)}, and ` +
      `${ofMemory}. ${intensity < ridge ? "Memory" : "Arithmetic"} is the nearer limit.`
    : `It reaches ${ofMemory}. This device's ${problem.dtype} peak is not known; the dashed line is that of fp32.`;
  return card(
    "Roofline",
    chart("The kernel on the roofline", traces, ...axes, signal),
    note(story),
    sources(device, peak),
  );
}

const ORIGINS = {
  cuda:
    "The bandwidth, units and clock are what the driver reports. The rate a clock is the vendor's figure for the " +
    "architecture's leading model. A card under load often runs below this clock.",
  hip:
    "The units and clock are what the driver reports. The bandwidth and the rate a clock are the vendor's figures " +
    "for the architecture's leading model. A card under load often runs below this clock.",
  cpu: "For a CPU, the clock and the bandwidth are round guesses, so the ceilings give only the order of magnitude.",
};

export function sources(device, peak) {
  return h(
    "details",
    {},
    h("summary", {}, "The ceilings are nominal, not measured"),
    note(peak && `The ${peak.name} peak is ${peak.sum}. `, ORIGINS[device.backend]),
    note(
      "A kernel is credited with the direct method's FLOPs, and with moving each operand once. So Winograd can pass " +
        "the arithmetic ceiling, and operands that stay in a cache can pass the memory's. Of experts' weights it " +
        "counts those that random routing reads on average.",
    ),
  );
}
