// Drawing, selecting, moving and resizing boxes, with a pointer or with keys.
import { boundsOf } from "../viewer/viewer.js";
import { cornersOf, styleOf } from "./layers.js";
import { notify } from "./notices.js";
import { addMark, alterMark, boxedMarks, change, currentLabel, selectedMark, sheet, shownFinds } from "./sheet.js";

const SLOP = 4; // pixels of the screen that a click may move
const REACH = { mouse: 8, touch: 18 }; // and within which it takes a corner or an edge

const clamp = (value, least, most) => Math.max(least, Math.min(most, Math.round(value)));

function boxBetween(one, other) {
  const [[top, bottom], [left, right]] = [0, 1].map((axis) =>
    [one, other].map((point) => clamp(point[axis], 0, sheet.facts.size[axis])).sort((a, b) => a - b),
  );
  return [top, left, bottom - top, right - left];
}

function moved([top, left, height, width], [down, across]) {
  const [rows, columns] = sheet.facts.size;
  return [clamp(top + down, 0, rows - height), clamp(left + across, 0, columns - width), height, width];
}

// How far a point lies outside a box. Inside, it is negative.
const beyond = ([top, left, height, width], [y, x]) => Math.max(top - y, y - top - height, left - x, x - left - width);

// The smallest box there. An area is taken only by its edge, so that one can draw inside it.
function under(point, reach) {
  const isThing = ({ kind }) => !kind || kind === "object" || kind === "rejected";
  const isHit = (each) => beyond(each.box, point) <= reach / 2 && (isThing(each) || beyond(each.box, point) >= -reach);
  return [...boxedMarks(), ...shownFinds()].filter(isHit).sort((a, b) => a.box[2] * a.box[3] - b.box[2] * b.box[3])[0];
}

function newBox(box, kind) {
  if (kind !== "object" || currentLabel()) return addMark({ kind, box, label: kind === "object" ? currentLabel() : null });
  notify("Make a class first: type its name, such as ship, and press Enter.");
  document.querySelector("#new-class").focus();
}

// What a drag from there would do: { style, boxAt(point), finish(box) }. If nothing, it moves the view.
function gestureFrom(start, reach) {
  const mark = selectedMark();
  if (mark?.box) {
    const edit = { style: styleOf(mark), finish: (box) => alterMark(mark, { box }) };
    const near = Math.min(reach, Math.max(...mark.box.slice(2)) / 3);
    const corner = cornersOf(mark.box).findIndex(([y, x]) => Math.hypot(y - start[0], x - start[1]) <= near);
    if (corner >= 0) return { ...edit, boxAt: (point) => boxBetween(cornersOf(mark.box)[(corner + 2) % 4], point) };
    if (under(start, reach) === mark) return { ...edit, boxAt: ([y, x]) => moved(mark.box, [y - start[0], x - start[1]]) };
  }
  const kind = sheet.tool;
  if (kind === "move") return null;
  return { style: styleOf({ kind, label: currentLabel() }), boxAt: (point) => boxBetween(start, point), finish: (box) => newBox(box, kind) };
}

export function drawOn(viewer, stage) {
  let drag = null;
  const isPanning = () => stage.classList.contains("is-panning");

  function end() {
    drag?.outline?.remove();
    drag = null;
    viewer.map.dragging.enable();
  }

  // It captures, and so can keep Leaflet from panning. A second finger ends the drag, and zooms.
  const begin = (event) => {
    if (drag || !sheet.facts || event.button || isPanning() || event.target.closest(".leaflet-control") || !event.target.closest(".viewer")) return end();
    const [start, reach] = [viewer.pointOf(event), (REACH[event.pointerType] ?? REACH.mouse) / viewer.scale];
    drag = { from: [event.clientX, event.clientY], start, reach, gesture: gestureFrom(start, reach) };
    if (drag.gesture) viewer.map.dragging.disable();
    viewer.map.getContainer().focus({ preventScroll: true });
  };
  stage.addEventListener("pointerdown", begin, { capture: true });

  addEventListener("pointermove", (event) => {
    if (!drag || !(drag.hasMoved ||= Math.hypot(event.clientX - drag.from[0], event.clientY - drag.from[1]) > SLOP) || !drag.gesture) return;
    drag.box = drag.gesture.boxAt(viewer.pointOf(event));
    drag.outline ??= viewer.rectangle(drag.box, drag.gesture.style).addTo(viewer.map);
    drag.outline.setBounds(boundsOf(drag.box));
  });

  addEventListener("pointerup", () => {
    if (!drag) return;
    const { gesture, box, hasMoved, start, reach } = drag;
    end();
    const hit = hasMoved ? null : under(start, reach);
    if (!hasMoved) change({ selected: hit?.id ?? hit?.index ?? null });
    else if (box && box[2] && box[3]) gesture.finish(box);
  });
  addEventListener("pointercancel", end);

  addEventListener("keyup", ({ key }) => key === " " && stage.classList.remove("is-panning"));
  addEventListener("blur", () => stage.classList.remove("is-panning"));
}

// By a few pixels of the screen, and at least one of the scene.
export function nudge(viewer, direction, resizes) {
  const [mark, shift] = [selectedMark(), direction.map((each) => each * Math.ceil(3 / viewer.scale))];
  const [corner, , [bottom, right]] = cornersOf(mark.box);
  const box = resizes ? boxBetween(corner, [bottom + shift[0], right + shift[1]]) : moved(mark.box, shift);
  if (box[2] && box[3] && `${box}` !== `${mark.box}`) alterMark(mark, { box });
}

// As large as the last one.
export function boxInTheMiddle(viewer) {
  const kind = sheet.tool === "move" ? "object" : sheet.tool;
  const [height, width] = boxedMarks().findLast((each) => each.kind === kind)?.box.slice(2) ?? [60 / viewer.scale, 60 / viewer.scale];
  const { lat: y, lng: x } = viewer.map.getCenter();
  const box = boxBetween([y - height / 2, x - width / 2], [y + height / 2, x + width / 2]);
  if (box[2] && box[3]) newBox(box, kind);
}

// In reading order.
export function selectNext(viewer, by) {
  const all = [...boxedMarks(), ...shownFinds()].sort((a, b) => a.box[0] - b.box[0] || a.box[1] - b.box[1]);
  const at = all.findIndex((each) => (each.id ?? each.index) === sheet.selected);
  const next = all.at(at < 0 ? Math.min(0, by) : (at + by) % all.length);
  if (!next) return;
  change({ selected: next.id ?? next.index });
  viewer.map.panInside(boundsOf(next.box).getCenter(), { padding: [80, 80], animate: false });
}
