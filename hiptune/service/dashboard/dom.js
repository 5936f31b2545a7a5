// Building pages. Strings only ever become text nodes or attribute values, never markup.

/** An element. Functions are event handlers; attributes and children that are null or false are left out. */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element[name] = value;
    else if (present(value)) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity).filter(present)) element.append(child);
  return element;
}

function present(value) {
  return value != null && value !== false;
}

/**
 * Make `old` like `fresh`, touching only what differs, so that the focus, a selection and a click survive.
 * An element with a `data-key` looks after itself, and stays for as long as its key does.
 */
export function patch(old, fresh) {
  if (old.dataset?.key && old.dataset.key === fresh.dataset?.key) return;
  const [olds, news] = [[...old.childNodes], [...fresh.childNodes]];
  if (olds.length === news.length && old.cloneNode().isEqualNode(fresh.cloneNode())) {
    olds.forEach((child, index) => patch(child, news[index]));
  } else old.replaceWith(fresh);
}

export const card = (title, ...children) => h("section", { class: "card stack" }, h("h2", {}, title), children);
export const badge = (text, kind = "") => h("span", { class: `badge ${kind}` }, text);
export const note = (...children) => h("p", { class: "note" }, children);
export const notice = (...children) => h("p", { class: "notice" }, children);
export const empty = (...children) => h("p", { class: "empty" }, children);
export const failure = (...children) => h("p", { class: "failure", role: "alert" }, children);

export function heading(title, ...beside) {
  return h("div", { class: "row heading" }, h("h1", {}, title), beside);
}

/** `columns` maps each title to the function that gives an item's cell. */
export function table(items, columns) {
  const cell = (item, [title, read]) => h("td", { "data-title": title }, h("div", {}, read(item)));
  const head = h(
    "tr",
    {},
    Object.keys(columns).map((title) => h("th", { scope: "col" }, title)),
  );
  const rows = items.map((item) =>
    h(
      "tr",
      {},
      Object.entries(columns).map((column) => cell(item, column)),
    ),
  );
  return h("table", {}, h("thead", {}, head), h("tbody", {}, rows));
}

export function facts(values, kind = "facts") {
  const pairs = Object.entries(values).filter(([, value]) => present(value));
  return h(
    "dl",
    { class: kind },
    pairs.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
  );
}

/** A button that ignores clicks while it works, and shows its error beside itself. `work` is given the whole. */
export function action(label, work, attributes = {}) {
  const outcome = h("span");
  const button = h("button", attributes, label);
  const whole = h("span", { class: "action" }, button, outcome);
  button.onclick = () => busy(button, () => work(whole), outcome);
  return whole;
}

/** Not `disabled`, which would drop the keyboard's focus. */
export async function busy(button, work, outcome) {
  if (button.ariaDisabled) return;
  button.ariaDisabled = "true";
  fill(outcome);
  try {
    await work();
  } catch (error) {
    const message = failure(error.message);
    fill(outcome, message);
    error.over?.then(() => message.replaceWith(note("The service is back. Try again.")));
  } finally {
    button.ariaDisabled = null;
  }
}
