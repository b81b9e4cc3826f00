// What the two kinds of review share: a picture with boxes on it, and the switch between them.
import { h } from "./dom.js";
import { asDisplayed, pictureOf, project } from "./store.js";

export const cropOf = (scene, view) => pictureOf(scene, "crop", { ...asDisplayed(), box: view ?? "" });

// Each box is { box, colour, kind }. Without a view, it is the whole scene.
export function cropWithBoxes(scene, view, boxes = []) {
  const [top, left, height, width] = view ?? [0, 0, 1, 1];
  const outline = ({ box, colour, kind }) => {
    const shares = [(box[0] - top) / height, (box[1] - left) / width, box[2] / height, box[3] / width];
    const place = ["top", "left", "height", "width"].map((side, at) => `${side}: ${100 * shares[at]}%`);
    return h(`span.${kind}`, { style: `${place.join("; ")}; color: ${colour}` });
  };
  const src = cropOf(scene, view);
  const picture = h("img", { src, alt: `${view ? "Part of " : ""}${project.scenes.get(scene).name}` });
  return h(".crop", h("figure", { key: src, style: `--shape: ${width / height}`, "data-whole": !view }, picture, boxes.map(outline)));
}

// So that no verdict is given on a picture that has not come.
export const isSeen = (element) => [...element.querySelectorAll(".crop img")].some((each) => each.complete);

export const reviewTabs = (shown) =>
  h(
    "nav.segments",
    { "aria-label": "What to review" },
    [["review", "Finds"], ["count", "Random squares"]].map(([name, words]) => h("a", { href: `#${name}`, "aria-current": name === shown && "page" }, words)),
  );
