// Every call to the service goes through `send`, which adds a token and asks for one when refused.

import { keepToken, keptTokens, tokenQuestion } from "./token.js";

const LATE_MS = 3000; // a read that has no answer by then brings a warning
const LOST_MS = 30_000; // and by then it is given up, since its connection may be dead
const PROBE_MS = 1000;
const FORMATTED = ["/results", "/jobs", "/misses"]; // without `format=2`, these hide the newer kinds of problem

const silence = document.getElementById("silence");
const lateReads = new Set();
let recovering = null;

class ApiError extends Error {
  /** `over` is set if an outage is the cause, and resolves when that ends. */
  constructor({ detail, code, field }) {
    super(detail);
    this.field = field;
    this.refused = code === "unauthorized" || code === "forbidden";
    this.over = code === "unreachable" || code === "storage" ? recovery() : null;
  }
}

export async function call(path, options) {
  return (await send(path, options)).json();
}

export async function text(path) {
  return (await send(path)).text();
}

/** A plain link could not carry the token. */
export async function download(path, name) {
  const url = URL.createObjectURL(await (await send(path)).blob());
  Object.assign(document.createElement("a"), { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

export async function send(path, { method = "GET", query = {}, json, file } = {}) {
  const pairs = Object.entries(query).flatMap(([name, value]) => [value ?? []].flat().map((each) => [name, each]));
  const search = new URLSearchParams(pairs);
  if (FORMATTED.includes(path)) search.set("format", 2);
  const url = search.size ? `${path}?${search}` : path;
  const body = json ? JSON.stringify(json) : file;
  const headers = body ? { "Content-Type": json ? "application/json" : "application/octet-stream" } : {};
  const tokens = keptTokens();
  const first = tokens.shift();
  let token = first;
  for (;;) {
    const ask = tokenQuestion();
    if (token) headers.Authorization = `Bearer ${token}`;
    const response = await (method === "GET" ? read : fetch)(url, { method, headers, body }).catch(() => lost(file));
    const error = !response.ok && (await complaint(response));
    if (token !== first && !error.refused) keepToken(token); // only now, so that a mistyped one displaces nothing
    if (!error) return response;
    if (!error.refused || !(token = tokens.shift() ?? (await ask(error.message)))) throw error;
  }
}

/** Only reads are timed: an upload or a request to tune may rightly take long. */
async function read(url, options) {
  const request = new AbortController();
  const late = setTimeout(() => (silence.hidden = !lateReads.add(request).size), LATE_MS);
  const last = setTimeout(() => request.abort(), LOST_MS);
  try {
    return await fetch(url, { ...options, signal: request.signal });
  } finally {
    [late, last].forEach(clearTimeout);
    lateReads.delete(request);
    silence.hidden = !lateReads.size;
  }
}

/** An answer that is not JSON comes from a proxy, in place of the service. */
async function complaint(response) {
  const detail = `The service cannot be reached: a proxy answered ${response.status}.`;
  const standIn = response.status >= 500 ? { detail, code: "unreachable" } : null;
  const answer = await response.json().catch(() => standIn);
  return new ApiError(answer ?? { detail: `A proxy refused this with status ${response.status}.` });
}

/** A browser refuses to send a file that has changed since it was chosen, and calls that a network error. */
async function lost(file) {
  try {
    await file?.stream().getReader().read();
  } catch {
    const detail = "This file has changed since it was chosen. Choose it again, or a copy if it is still growing.";
    throw new ApiError({ detail, field: "file" });
  }
  throw new ApiError({ detail: "The service cannot be reached.", code: "unreachable" });
}

function recovery() {
  const probe = async () => {
    do await new Promise((resolve) => setTimeout(resolve, PROBE_MS));
    while (!(await read("/healthz").catch(() => null))?.ok);
    recovering = null;
  };
  return (recovering ??= probe());
}
