// Keys and names come from the application's data, so every string becomes a text node, never markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter(Boolean));
  return node;
}

export const el = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// show leaves alone what has not changed, so that its text can be selected.
export function show(id, ...children) {
  const node = document.getElementById(id);
  const next = fill(node.cloneNode(), {}, children);
  if (!next.isEqualNode(node)) node.replaceChildren(...next.childNodes);
}

export const note = (text) => el("p", { class: "faint" }, text);

export const bar = (fraction) => el("progress", { value: fraction.toFixed(3) });

export const table = (heading, rows) =>
  el("table", {},
    el("tr", {}, heading.map((title) => el("th", {}, title))),
    rows.map((cells) => el("tr", {}, cells.map((cell) => el("td", {}, cell)))));

// ask drops a login that was typed into the address, which fetch would refuse. The browser still sends it.
export const ask = (path) =>
  fetch(new URL(path, location.origin + location.pathname), { signal: AbortSignal.timeout(15000) });
