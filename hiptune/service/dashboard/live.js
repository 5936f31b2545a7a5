// One clock that keeps all the changing parts of a page up to date.

import { failure, fill, h, patch } from "./dom.js";

const PAUSE_MS = 1000;
const trouble = document.getElementById("trouble");
const tasks = new Map(); // each with the signal of its page
let halted = false; // after a refusal, since trying on would ask for a token every second

/** Runs `task` every second until the page is left. Its error shows until it next succeeds. */
export function everySecond(signal, task) {
  if (signal.aborted) return;
  tasks.set(task, signal);
  signal.addEventListener("abort", () => tasks.delete(task) && carryOn());
}

/** What `draw` gives, drawn again every second. After an error the last drawing stays, greyed out. */
export async function live(signal, draw) {
  const holder = h("div", { class: "live" }, await draw());
  everySecond(signal, async () => patch(holder.firstChild, await draw()));
  return holder;
}

function carryOn() {
  halted = false;
  fill(trouble);
}

async function tick() {
  if (!halted && !document.hidden) {
    const run = ([task, signal]) =>
      task().then(
        () => null,
        (error) => !signal.aborted && error,
      );
    const error = (await Promise.all([...tasks].map(run))).find(Boolean);
    halted = Boolean(error?.refused);
    const retry = halted && h("button", { onclick: carryOn }, "Try again");
    if (!error || trouble.textContent !== error.message) fill(trouble, error && failure(error.message, retry));
  }
  setTimeout(tick, PAUSE_MS);
}

setTimeout(tick, PAUSE_MS);
