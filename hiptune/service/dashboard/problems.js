// What the service's OpenAPI schema says of each op, a plugin's included, and how a problem is written.

import { call } from "./api.js";
import { badge, h } from "./dom.js";
import { address } from "./lists.js";

/** Each op's fields, as JSON schemas. */
export const ops = new Map();
/** The `dtypes` and `samplers` to choose from. */
export const settings = {};

/** The op and the template of a kernel that was tuned from a user's own file. No request can name it. */
export const SOURCE = "source";

const x = (...extents) => extents.flat().join("×");
const tokens = (p) => (p.m_min ? `(${p.m_min}–${p.m})` : p.m);
const product = (...extents) => extents.flat().reduce((all, each) => all * each);
const SELF_EXPLAINING = ["activation", "layout", "direction", "mode"];

// For each built-in op: its shape, the fields which that spells out, and the strides of packed operands.
const NOTATIONS = {
  gemm: {
    shape: (p) => x(p.batch > 1 ? p.batch : [], tokens(p), p.n, p.k),
    spelt: ["batch", "m_min", "m", "n", "k"],
    packed: packedMatrices,
  },
  conv: {
    shape: (p) => `${x(p.n, p.c, p.input)}, ${x(p.k, p.c / p.groups, p.filter)}`,
    spelt: ["n", "c", "input", "k", "filter"],
    packed: (p) => packedImages(p, p.k),
  },
  im2col: {
    shape: (p) => `${x(p.n, p.c, p.input)}, ${x(p.filter)}`,
    spelt: ["n", "c", "input", "filter"],
    packed: (p) => packedImages(p, product(p.c, p.filter)),
  },
  transform: { shape: (p) => x(p.batch, p.k), spelt: ["batch", "k"] },
  grouped_gemm: {
    shape: (p) => x(p.groups, tokens(p), p.n, p.k),
    spelt: ["groups", "m_min", "m", "n", "k"],
    packed: packedMatrices,
  },
  moe: {
    shape: (p) => x(tokens(p), p.hidden, p.width, p.experts, p.top_k),
    spelt: ["m_min", "m", "hidden", "width", "experts", "top_k"],
  },
};

function packedMatrices(p) {
  const [rows, columns] = [["int4", "mxfp4"].includes(p.b_dtype) ? p.k / 2 : p.k, p.gated ? 2 * p.n : p.n]; // of b
  return {
    lda: p.trans_a ? p.m : p.k,
    ldb: p.trans_b ? rows : columns,
    ldc: p.n,
    stride_a: p.lda * (p.trans_a ? p.k : p.m),
    stride_b: p.ldb * (p.trans_b ? columns : rows),
    stride_c: p.ldc * p.m,
  };
}

function packedImages(p, perPixel) {
  const room = (axis) =>
    p.input[axis] + p.pad[axis] + (p.pad_end ?? p.pad)[axis] - p.dilation[axis] * (p.filter[axis] - 1);
  const pixels = p.stride.map((step, axis) => Math.ceil(room(axis) / step));
  return { input_batch_stride: product(p.c, p.input), output_batch_stride: product(perPixel, pixels) };
}

export async function loadOps() {
  if (ops.size) return;
  const { schemas } = (await call("/openapi.json")).components;
  const name = (reference) => reference.$ref.split("/").pop();
  const resolved = ({ anyOf = [], ...field }) => {
    const kind = { ...anyOf[0], ...field }; // an optional field is `anyOf` its type and null
    return { ...(kind.$ref && schemas[name(kind)]), ...kind };
  };
  for (const kind of schemas.Problem.oneOf) {
    const { op, ...fields } = schemas[name(kind)].properties;
    ops.set(op.const, Object.fromEntries(Object.entries(fields).map(([key, field]) => [key, resolved(field)])));
  }
  settings.dtypes = [...new Set([...ops.values()].flatMap((fields) => fields.dtype.enum))];
  settings.samplers = schemas.Options.properties.sampler.enum;
}

export function written(value) {
  if (!Array.isArray(value)) return String(value);
  return typeof value[0] === "string" ? value.join(", ") : x(value);
}

/** A stride that may be left out has a description in place of a default. */
export const isStride = (field) => field.description?.includes("Packed") ?? false;

export function title(problem) {
  if (problem.op === SOURCE) return `${problem.kernel} in ${problem.file}`;
  return `${problem.op} ${NOTATIONS[problem.op]?.shape(problem) ?? ""}`.trim();
}

/** The names and values of the fields that a request could not leave out. */
function stated({ op, dtype, ...rest }) {
  const packed = NOTATIONS[op]?.packed?.(rest) ?? {};
  const implied = (name) => [packed[name] ?? ops.get(op)?.[name]?.default].flat()[0];
  return Object.entries(rest).filter(([name, value]) => [value].flat().some((each) => each !== implied(name)));
}

/** The dtype, and all else that the title leaves out, so that no two problems read the same. */
export function traits(problem) {
  // Its hash also covers the source, the space and the expected values.
  if (problem.op === SOURCE) return [...problem.arguments, `#${problem.sha256.slice(0, 8)}`].map((it) => badge(it));
  const words = ([name, value]) => {
    if (value === true) return name;
    return SELF_EXPLAINING.includes(name) ? value : `${name} ${written(value)}`;
  };
  const untold = stated(problem).filter(([name]) => !NOTATIONS[problem.op]?.spelt.includes(name));
  return [badge(problem.dtype, "dtype"), untold.map((field) => badge(words(field)))];
}

export function summary(problem, href) {
  return h("div", { class: "problem" }, h(href ? "a" : "strong", { href }, title(problem)), traits(problem));
}

/** Where the form opens with the problem of a job, miss or result. */
export function formAddress({ problem, device }, more = {}) {
  const fields = Object.fromEntries(stated(problem).map(([name, value]) => [name, written(value)]));
  return address("/", { op: problem.op, dtype: problem.dtype, ...fields, device: device.key, ...more });
}
