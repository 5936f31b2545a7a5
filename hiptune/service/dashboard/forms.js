// Labelled fields, and forms that show the service's complaint beside the field that it names.

import { busy, failure, fill, h } from "./dom.js";
import { deviceName } from "./format.js";

export const ANY = ["", "any"];

let fieldsMade = 0;

function field(control, label) {
  control.id = `field-${++fieldsMade}`;
  control.setAttribute("aria-describedby", `${control.id}-notes`);
  const notes = h("div", { id: `${control.id}-notes` });
  return h("div", { class: `field ${control.type}` }, h("label", { for: control.id }, label), control, notes);
}

/** Numbers are typed as text too, so that the service words every error. */
export function input(name, label, attributes = {}) {
  return field(h("input", { name, autocomplete: "off", spellcheck: "false", ...attributes }), label);
}

export function select(name, label, choices, chosen) {
  return field(h("select", { name }, options(choices, chosen)), label);
}

/** A choice is a value, or a value and its label. One that is chosen but not offered is added, so that it shows. */
function options(choices, chosen) {
  const pairs = choices.map((choice) => [choice].flat());
  if (chosen && !pairs.some(([value]) => value === chosen)) pairs.push([chosen]);
  return pairs.map(([value, text = value]) => h("option", { value, selected: value === chosen }, text));
}

export const fields = (...children) => h("div", { class: "fields" }, children);

/** Brings the choices of a form's device up to date, and keeps the chosen one. Those with workers come first. */
export function offerDevices(element, devices, chosen = element.elements.device.value) {
  const control = element.elements.device;
  const served = devices.toSorted((one, other) => Boolean(other.workers) - Boolean(one.workers));
  const choices = served.map((device) => [device.key, `${device.workers ? "" : "No worker: "}${deviceName(device)}`]);
  const fresh = options(choices.length ? choices : [["", "none yet"]], chosen);
  if (fresh.map((option) => option.textContent).join("") === control.textContent) control.value = chosen;
  else clearBlame(fill(control, fresh));
}

export function budgetFields() {
  return [
    input("seconds", "Most seconds", { placeholder: "automatic", inputmode: "decimal" }),
    input("trials", "Most trials", { placeholder: "no limit", inputmode: "numeric" }),
  ];
}

/** The words of a field that takes several, or null. */
export const several = (text) => text?.match(/[^\s,]+/g);

/** What is filled in, by name. */
export function values(element) {
  const read = (control) => {
    if (control.type === "checkbox") return control.checked;
    return control.type === "file" ? control.files[0] : control.value.trim();
  };
  const pairs = [...element.elements].filter((control) => control.name).map((control) => [control.name, read(control)]);
  return Object.fromEntries(pairs.filter(([, value]) => value !== ""));
}

/** `submit` is given the values, and the place below the fields for what it has to say. */
export function form(label, submit, ...children) {
  const [button, outcome] = [h("button", { class: "primary" }, label), h("div")];
  const element = h("form", { class: "stack" }, children, outcome, h("div", {}, button));
  element.onsubmit = (event) => {
    event.preventDefault();
    element.querySelectorAll("[aria-invalid]").forEach(clearBlame);
    busy(button, () => submit(values(element), outcome).catch((error) => blame(element, error)), outcome);
  };
  element.oninput = (event) => clearBlame(event.target);
  return element;
}

/** Shows an error beside the field that it names. With no such field, it is thrown on. */
export function blame(element, error) {
  const faulty = error.field?.replace("budget.", "");
  const control = [...element.elements].find(({ name }) => name === faulty);
  if (!control) throw error;
  if (control.type === "file") control.value = ""; // or choosing the same file again would not read it anew
  control.closest("details")?.setAttribute("open", "");
  control.ariaInvalid = "true";
  fill(control.nextSibling, failure(error.message));
  control.focus();
}

function clearBlame(control) {
  control.ariaInvalid = null;
  fill(control.nextSibling);
}
