// The first page: a form for a problem, one for a log, and the latest jobs.

import { call } from "./api.js";
import { card, failure, fill, h, heading, note } from "./dom.js";
import { followJobs } from "./following.js";
import { blame, budgetFields, fields, form, input, offerDevices, select, several, values } from "./forms.js";
import { latestJobs, submit } from "./jobs.js";
import { live } from "./live.js";
import { formAddress, isStride, ops, settings, written } from "./problems.js";
import { report, uploadForm } from "./upload.js";

// For each built-in op: what it computes, and the fields to show first, with a label and perhaps an example.
const WINDOW = {
  input: ["Image size", "28x28"],
  filter: ["Filter size", "3x3"],
  stride: ["Stride"],
  pad: ["Padding"],
  pad_end: ["At the end"],
  layout: ["Layout"],
};
const HINTS = { pad_end: "as pad", m_min: "as m" }; // for defaults that depend on another field
const IMAGES = { n: ["Images", 1], c: ["Channels", 16] };
const FACTORS = {
  trans_a: ["Transpose a"],
  trans_b: ["Transpose b"],
  b_dtype: ["Type of b"],
  out_dtype: ["Result"],
  a_scale: ["Scales of a"],
  b_scale: ["Scales of b"],
  group_size: ["Group"],
  b_zero: ["Zero points"],
  fast_accumulation: ["Narrow sums"],
};
const GUIDES = {
  gemm: {
    about: "A row-major matrix product, a[m,k] · b[k,n]. A transposed b lies as [n,k], like a Linear weight.",
    first: {
      m: ["Rows", 256],
      m_min: ["Fewest rows"],
      n: ["Columns", 256],
      k: ["Depth", 256],
      batch: ["Matrices"],
      ...FACTORS,
    },
    choices: gemmChoices,
  },
  conv: {
    about: "A convolution in one to three dimensions. The fields describe the forward problem in every direction.",
    first: { ...IMAGES, k: ["Filters", 32], ...WINDOW, direction: ["Pass"] },
  },
  im2col: { about: "Copies every window of the images into a row.", first: { ...IMAGES, ...WINDOW } },
  transform: {
    about: "Multiplies each k×k×k tensor by one k×k matrix along all three axes.",
    first: { k: ["Extent", 8], batch: ["Tensors", 100] },
  },
  grouped_gemm: {
    about: "A matrix product whose rows come in groups, each with its own b. Offsets on the device end the groups.",
    first: {
      groups: ["Groups", 8],
      m: ["Rows in all", 256],
      m_min: ["Fewest rows"],
      n: ["Columns", 256],
      k: ["Depth", 256],
      ...FACTORS,
    },
    choices: gemmChoices,
  },
  moe: {
    about: "A mixture-of-experts layer: each token passes through some gated experts, whose outputs are added up.",
    first: {
      m: ["Tokens", 16],
      m_min: ["Fewest tokens"],
      hidden: ["Hidden size", 256],
      width: ["Expert width", 128],
      experts: ["Experts", 8],
      top_k: ["Chosen", 2],
      activation: ["Gate"],
      b_dtype: ["Type of weights"],
      b_scale: ["Their scales"],
      group_size: ["Group"],
      b_zero: ["Zero points"],
    },
    choices: gemmChoices,
  },
};

const isQuantized = (type) => /^(fp8|int|mx)/.test(type);

/** What each field may be, given the others: a list, or true for anything. One with no choice but its default is not shown. */
function gemmChoices({ dtype, b_dtype, a_scale, b_scale }) {
  const [narrow, half] = [isQuantized(dtype), ["fp16", "bf16"].includes(dtype)];
  const family = (type) => type.replace(/e\dm\d/, "");
  const goesWith = (type) => (half ? isQuantized(type) : type !== dtype && family(type) === family(dtype));
  const weights = ops.get("gemm").b_dtype.enum.filter(goesWith);
  const weightOnly = half && weights.includes(b_dtype);
  const exact = dtype === "int8" && a_scale === "none" && b_scale === "none";
  return {
    b_dtype: weights,
    out_dtype: narrow ? ["bf16", "fp16", "fp32", ...(exact ? ["int32"] : [])] : half ? ["fp32"] : [],
    a_scale: narrow,
    b_scale: weightOnly || (narrow ? ["tensor", "column", "block"] : []),
    group_size: weightOnly && b_scale === "group",
    b_zero: weightOnly && b_dtype.startsWith("int") && b_scale !== "none",
    fast_accumulation: dtype.startsWith("fp8"),
  };
}

// The forms outlive their page, so that what was typed is still there after a look at another.
let forms = null;
let visit = null; // the signal of the latest visit to this page
let complaint = null;

/** Opens the form with the problem of a miss, and with the service's `error` beside its field. */
export function openForm(miss, error) {
  complaint = error;
  location.hash = formAddress(miss);
}

export async function tunePage({ query, signal }) {
  visit = signal;
  forms ??= { problem: problemForm(), log: uploadForm() };
  const warning = async () => {
    const devices = await call("/devices");
    for (const each of Object.values(forms)) offerDevices(each, devices);
    const idle = !devices.some((device) => device.workers);
    return h("div", {}, idle && failure("No worker is alive, so nothing can be tuned now."));
  };
  const [workers, jobs] = await Promise.all([live(signal, warning), latestJobs(signal)]);
  if (query.op && !signal.aborted) {
    forms.problem.load(query);
    history.replaceState(null, "", "#/"); // or Back would undo whatever is changed from here on
    if (complaint) blame(forms.problem, complaint);
  }
  complaint = null;
  followJobs(signal);
  return [
    heading("Tune"),
    workers,
    h("div", { class: "columns wide-first" }, card("A problem", forms.problem), card("A log", forms.log)),
    report,
    card("Latest jobs", jobs),
  ];
}

/** The form's `load` puts a problem in it, and leaves the search's settings as they are. */
function problemForm() {
  const [about, first, rest] = [note(), fields(), fields()];
  const opField = select("op", "Operation", [...ops.keys()]);
  const search = fields(
    budgetFields(),
    select("sampler", "Sampler", settings.samplers),
    input("seed", "Seed", { placeholder: 0, inputmode: "numeric" }),
    input("templates", "Templates, by name", { placeholder: "all" }),
  );
  const more = h(
    "details",
    {},
    h("summary", {}, "More fields, and the search"),
    h("div", { class: "stack" }, rest, search),
  );
  const force = input("force", "Search even if a result is stored", { type: "checkbox" });
  const compare = input("compare", "Also time the vendor's library", { type: "checkbox" });
  const head = fields(opField, select("device", "Device", []));
  const element = form("Tune", tune, head, about, first, more, compare, force);
  const controls = element.elements;

  // Each op keeps its own fields, since `n` and `k` mean other things to another op.
  const kept = new Map();
  const choose = (op) => {
    if (!kept.has(op)) kept.set(op, opFields(op));
    fill(about, GUIDES[op]?.about);
    fill(first, kept.get(op).first);
    fill(rest, kept.get(op).rest);
    offerChoices(element, false);
  };
  element.onchange = () => offerChoices(element, true);
  opField.onchange = () => {
    const { value, selectedOptions } = controls.dtype;
    const picked = !selectedOptions[0].defaultSelected;
    choose(controls.op.value);
    if (picked && ops.get(controls.op.value).dtype.enum.includes(value)) controls.dtype.value = value;
  };
  element.load = ({ op, device, force, compare, ...given }) => {
    if (!ops.has(op)) throw new Error(`This service has no operation "${op}".`);
    kept.set(op, opFields(op, given));
    choose((controls.op.value = op));
    if (device) controls.device.value = device;
    controls.force.checked = force === "true";
    controls.compare.checked = compare === "true";
    more.open ||= Object.keys(given).some((name) => rest.contains(controls[name]));
  };
  choose(controls.op.value);
  return element;
}

/** Hides what makes no sense. With `reset` it is also taken back; without, it stays in sight for the service to name. */
function offerChoices(element, reset) {
  const op = element.elements.op.value;
  for (const name of Object.keys(GUIDES[op]?.choices?.(values(element)) ?? {})) {
    const [control, usual] = [element.elements[name], ops.get(op)[name]?.default ?? ""];
    if (!control) continue;
    const choices = GUIDES[op].choices(values(element))[name]; // anew, since an earlier field may have been reset
    const allowed = (value) => value === usual || choices === true || Boolean(choices && choices.includes(value));
    const property = control.type === "checkbox" ? "checked" : "value";
    if (reset && !allowed(control[property])) control[property] = usual;
    for (const option of control.options ?? []) option.hidden = !allowed(option.value);
    const shown = choices === true || choices.length || !allowed(control[property]);
    control.closest(".field").style.display = shown ? "" : "none";
  }
}

/** With the `given` values, or else with the guide's example. */
function opFields(op, given) {
  const schema = ops.get(op);
  const guide = GUIDES[op]?.first ?? Object.fromEntries(Object.keys(schema).map((name) => [name, []]));
  const shown = { dtype: ["Type"], ...guide };
  const field = (name) => {
    const [words, example] = shown[name] ?? [];
    return problemField(name, schema[name], words, given ? given[name] : example);
  };
  const others = Object.keys(schema).filter((name) => !shown[name]);
  return {
    first: Object.keys(shown)
      .filter((name) => schema[name])
      .map(field),
    rest: others.map(field),
  };
}

/** The label ends in the API's name for the field, which is what an error quotes. */
function problemField(name, schema, words, value) {
  const label = [words && `${words} `, h("code", {}, name)];
  const unset = schema.default == null ? [["", "default"]] : [];
  if (schema.enum) return select(name, label, [...unset, ...schema.enum], value ?? schema.default);
  if (schema.type === "boolean") {
    return input(name, label, { type: "checkbox", checked: value ? value === "true" : schema.default });
  }
  const hint = isStride(schema) ? "packed" : (HINTS[name] ?? written(schema.default ?? ""));
  return input(name, label, { value, placeholder: hint });
}

async function tune({ seconds, trials, templates, ...body }, outcome) {
  const asked = visit;
  const { job, address } = await submit({ ...body, budget: { seconds, trials }, templates: several(templates) });
  if (!asked.aborted) location.hash = address;
  else fill(outcome, h("a", { href: address }, job ? "The last request was queued" : "The last one was tuned already"));
}
