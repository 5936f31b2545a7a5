// Shows the page that the address's fragment names.

import { devicesPage } from "./devices.js";
import { empty, failure, fill, h, heading } from "./dom.js";
import { jobPage, jobsPage } from "./jobs.js";
import { missesPage } from "./misses.js";
import { loadOps } from "./problems.js";
import { resultPage } from "./result.js";
import { resultsPage } from "./results.js";
import { tunePage } from "./tune.js";

// A page takes {id, query, signal} and gives its elements. The signal aborts when the page is left.
const PAGES = new Map([
  ["/", tunePage],
  ["/jobs", jobsPage],
  ["/jobs/ID", jobPage],
  ["/results", resultsPage],
  ["/results/ID", resultPage],
  ["/misses", missesPage],
  ["/devices", devicesPage],
]);
const SLOW_MS = 400;
const main = document.querySelector("main");
let visit = new AbortController();

async function unknownPage() {
  return [heading("No such page"), empty(h("a", { href: "#/" }, "Go to the start"))];
}

async function show(event) {
  visit.abort();
  const { signal } = (visit = new AbortController());
  const [, section = "", id, search] = location.hash.match(/^#\/([^/?]*)(?:\/([\w=-]+))?([^]*)/) ?? [];
  const page = (/^(\?|$)/.test(search ?? "") && PAGES.get(`/${section}${id ? "/ID" : ""}`)) || unknownPage;
  const filter = document.activeElement.name;
  for (const link of document.querySelectorAll("header nav a")) {
    link.ariaCurrent = link.hash === `#/${section}` ? "page" : null;
  }

  const query = Object.fromEntries([...new URLSearchParams(search)].filter(([, value]) => value));
  const slow = setTimeout(() => signal.aborted || fill(main, empty("Loading…")), SLOW_MS);
  const content = await loadOps()
    .then(() => page({ id, query, signal }))
    .catch((error) => {
      error.over?.then(() => signal.aborted || show());
      const clear = !id && error.field in query && h("a", { href: `#/${section}` }, "Clear the filters");
      const retry = h("button", { onclick: () => show() }, "Try again");
      return [heading("This page cannot be shown"), failure(error.message, clear || retry)];
    });
  clearTimeout(slow);
  if (signal.aborted) return;

  fill(main, content);
  document.title = `${main.querySelector("h1").textContent} · hiptune`;
  if (!event) return;
  // Changing a filter draws the page anew, and the keyboard must stay on that filter.
  (main.querySelector("[aria-label=Filters]")?.elements[filter] ?? main).focus({ preventScroll: true });
  scrollTo(0, 0);
  main.querySelector("[aria-invalid]")?.focus();
}

addEventListener("hashchange", show);
// A link to the page that is open changes no address, and should still bring that page up to date.
addEventListener("click", (event) => {
  const plain = !(event.ctrlKey || event.metaKey || event.shiftKey);
  if (plain && event.target.closest("a")?.href === location.href) show(event);
});
show();
