// Uploading a log, and the report of what was found in it.

import { call } from "./api.js";
import { badge, card, empty, fill, h, note, table } from "./dom.js";
import { jobCell } from "./following.js";
import { count, counted } from "./format.js";
import { budgetFields, fields, form, input, select, several } from "./forms.js";
import { storedAddress } from "./jobs.js";
import { formAddress, summary } from "./problems.js";

/** It outlives its page, so that it is still there after a look at one of its jobs. */
export const report = h("div", { class: "stack", tabindex: -1 });

export function uploadForm() {
  return form(
    "Upload",
    upload,
    note("MIOpen, rocBLAS, hipBLASLt or cuBLASLt logs, TunableOp or AITER tables, ONNX models, JSON Lines or CSV."),
    input("file", "File", { type: "file", required: true }),
    fields(
      select("layout", "Convolution layout", [["", "unchanged"], "nchw", "nhwc"]),
      select("device", "Device", []),
      budgetFields(),
      input("onnx_dim", "ONNX dimensions", { placeholder: "as batch=8" }),
    ),
    input("tune", "Tune the problems that it holds", { type: "checkbox", checked: true }),
  );
}

async function upload({ file, onnx_dim, ...rest }) {
  const query = { ...rest, onnx_dim: several(onnx_dim) };
  fill(report);
  const { problems, notes } = await call("/imports", { method: "POST", query, file });
  const found = table(problems, {
    Problem: (entry) => summary(entry.problem),
    Calls: (entry) => count(entry.count),
    Outcome: (entry) => outcome(entry, { key: query.device ?? "" }),
  });
  const remarks = table(notes, {
    Line: (each) => each.line,
    Kind: (each) => badge(each.kind, each.kind),
    Reason: (each) => each.reason,
    Times: (each) => count(each.count),
  });
  fill(
    report,
    card(`${counted(problems.length, "problem")} in ${file.name}`, problems.length ? found : empty("None was found.")),
    notes.length > 0 && card("What was skipped or assumed", remarks),
  ).focus();
}

function outcome({ problem, job, result, error }, device) {
  if (job) return jobCell({ id: job, state: "queued" });
  const form = (words, more) => h("a", { href: formAddress({ problem, device }, more) }, words);
  if (result)
    return [h("a", { href: storedAddress(result) }, "Already tuned"), " · ", form("Search again", { force: true })];
  return [h("span", { class: error && "bad" }, error ?? "Not queued."), " ", form("Open in the form")];
}
