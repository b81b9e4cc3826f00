// Names come from users, so they only ever enter the page as text nodes and attribute values.
const data = JSON.parse(document.getElementById("data").textContent);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const byId = (id) => document.getElementById(id);
const swatch = (colour) => html("span", { class: "swatch", style: `color: ${colour}` });
const percent = (fraction, digits = 0) => `${(100 * fraction).toFixed(digits)}%`;
