// Numbers and times as people read them.

import { h } from "./dom.js";

export const count = new Intl.NumberFormat("en").format;
export const figure = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 }).format;
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const between = (first, last) => (first === last ? count(last) : `${count(first)}–${count(last)}`);

/** Models may share a name and differ in their compute units. */
export const deviceName = (device) => `${device.name} (${device.compute_units}\u00a0units)`;

export const duration = (us) => scaled(us, 1000, ["µs", "ms", "s"]);
export const bytes = (value) => scaled(value, 1024, ["B", "KiB", "MiB", "GiB"]);
export const flops = (tflops) => scaled(tflops * 1e6, 1000, ["MFLOP/s", "GFLOP/s", "TFLOP/s", "PFLOP/s"]);
export const bandwidth = (gbytes) => scaled(gbytes * 1000, 1000, ["MB/s", "GB/s", "TB/s"]);

function scaled(value, step, [unit, ...larger]) {
  return value >= step && larger.length ? scaled(value / step, step, larger) : `${figure(value)}\u00a0${unit}`;
}

export function moment(iso) {
  const words = new Date(iso).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
  return h("time", { datetime: iso }, words);
}
