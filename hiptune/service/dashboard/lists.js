// Filters and paging. Both live in the address, so that a list can be linked to and Back works.

import { h } from "./dom.js";
import { deviceName } from "./format.js";
import { ANY, select, values } from "./forms.js";

export const PAGE = 25;

export const address = (path, query) => `#${path}?${new URLSearchParams(query)}`;

export function filters(path, ...children) {
  const onchange = (event) => (location.hash = address(path, values(event.currentTarget)));
  return h("form", { class: "fields", "aria-label": "Filters", onchange }, children);
}

/** `chosen` is a key, a backend or an architecture. With one device there is nothing to choose. */
export function deviceFilter(devices, chosen) {
  const named = devices.find(({ key, backend, arch }) => [key, backend, arch].includes(chosen?.toLowerCase()));
  const choices = devices.map((device) => [device.key, deviceName(device)]);
  return (devices.length > 1 || chosen) && select("device", "Device", [ANY, ...choices], named?.key ?? chosen);
}

export function pager(path, { cursor, ...query }, next) {
  const link = (words, to) => h("a", { class: "button", href: address(path, to) }, words);
  const links = [cursor && link("Newest", query), next && link("Older", { ...query, cursor: next })].filter(Boolean);
  return links.length > 0 && h("nav", { class: "row", "aria-label": "Paging" }, links);
}
