// Short messages at the foot of the page.
import { h } from "./dom.js";

const SECONDS = { plain: 5, error: 12 };

export function notify(words, { kind = "plain", action } = {}) {
  const shelf = document.getElementById("notices");
  for (const each of [...shelf.children]) if (each.firstChild.textContent === words) each.remove();
  const close = h("button.quiet", { "aria-label": "Dismiss", onclick: () => notice.remove() }, "✕");
  const notice = h(`.notice.${kind}`, { role: kind === "error" && "alert" }, h("span", words), action, close);
  shelf.append(notice);
  setTimeout(() => notice.remove(), 1000 * SECONDS[kind]);
}

export const complain = (error) => notify(error.message, { kind: "error" });
