// Making elements. Names come from users, so they only ever enter the page as text nodes and attribute values.
const PROPERTIES = /^(on|value$|checked$)/;

const nodesOf = (children) =>
  children
    .flat(Infinity)
    .filter((each) => each || each === 0)
    .map((each) => (each instanceof Node ? each : new Text(each)));

// h("button.primary", { onclick }, "Train"). The attributes may be left out.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const given = children[0]?.constructor === Object ? children.shift() : {};
  const node = Object.assign(document.createElement(tag || "div"), { properties: {} });
  for (const [name, value] of Object.entries(given)) {
    if (PROPERTIES.test(name)) node.properties[name] = value;
    else if (name.startsWith("aria-")) node.setAttribute(name, value);
    else if (value || value === 0) node.setAttribute(name, value === true ? "" : value);
  }
  if (classes.length) node.classList.add(...classes);
  node.append(...nodesOf(children));
  return Object.assign(node, node.properties);
}

// As `replaceChildren`, but an element of the same tag and `key` stays, and with it the focus and any click under way.
export function refill(parent, ...children) {
  const wanted = nodesOf(children);
  wanted.forEach((next, at) => {
    const old = parent.childNodes[at];
    if (!old) parent.append(next);
    else if (old.nodeName !== next.nodeName || old.getAttribute?.("key") !== next.getAttribute?.("key")) old.replaceWith(next);
    else if (next instanceof Text) old.data = next.data;
    else update(old, next);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function update(old, next) {
  for (const { name } of [...old.attributes]) if (!next.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  for (const { name, value } of next.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  for (const name in old.properties) if (name.startsWith("on")) old[name] = null;
  refill(old, ...next.childNodes);
  Object.assign(old, next.properties, { properties: next.properties });
}

export const number = (value) => Math.round(value).toLocaleString("en");
export const many = (count, noun, plural = `${noun}s`) => `${number(count)} ${count === 1 ? noun : plural}`;

// Only certainty reads as 100%.
export const percent = (share) => (share > 0.995 && share < 1 ? "over 99%" : share > 0 && share < 0.005 ? "under 1%" : `${Math.round(100 * share)}%`);

export const swatch = (colour, kind = "") => h("span.swatch", { style: `color: ${colour}`, "data-kind": kind });
export const kbd = (key) => h("kbd", { "aria-hidden": true }, key);
export const meter = (share, label) => h("progress", { value: share, max: 1, "aria-label": label });

// What a screen shows when it has nothing, with the step that would change that.
export const emptyState = (symbol, title, words, ...actions) =>
  h(".empty", symbol, h("h2", title), h("p", words), h(".row", actions));

export const loading = () => h("p.empty.hint", { role: "status" }, "Loading…");

export const choice = (label, value, options, change) =>
  h(
    "select",
    { "aria-label": label, value: String(value), onchange: (event) => change(event.target.value) },
    options.map(([each, words]) => h("option", { value: String(each) }, words)),
  );

export function openDialog(title, ...content) {
  const dialog = document.querySelector("dialog");
  const close = h("button.quiet", { type: "button", "aria-label": "Close", onclick: () => dialog.close() }, "✕");
  dialog.replaceChildren(h("header", h("h2", title), close), ...nodesOf(content));
  dialog.ariaLabel = title;
  dialog.showModal();
  return dialog;
}
