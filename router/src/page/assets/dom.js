// Elements and numbers. Strings only ever become text nodes.

export const byId = (id) => document.getElementById(id);

/** `name` is a tag and its classes, as in "div.card". Children that are false or undefined are left out. */
export function element(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  made.append(...children.filter((child) => child || child === 0));
  return made;
}

/** A box that takes `part / whole` of its parent's width or height. */
export function filling(dimension, part, whole) {
  const box = element("div");
  box.style[dimension] = `${whole ? (100 * part) / whole : 0}%`;
  return box;
}

export const bar = (part, whole) => element("div.bar", filling("width", part, whole));

export const sum = (items, read) => items.reduce((total, item) => total + read(item), 0);
export const count = (number) => Math.round(number).toLocaleString("en");
export const percent = (part, whole) => (whole ? `${Math.floor((100 * part) / whole)}%` : "–");
export const duration = (ms) => (ms < 1000 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(1)} s`);

export function bytes(size) {
  const power = Math.min(4, Math.floor(Math.log2(size || 1) / 10));
  return `${Number((size / 1024 ** power).toPrecision(3))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function notify(message) {
  byId("notice").textContent = message;
  byId("notice").hidden = !message;
}
