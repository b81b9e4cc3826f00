// A map-like view of one scene, on Leaflet. The studio and `explain`'s page share it.
// A point is [y, x] and a box is [top, left, height, width], in the scene's own pixels.
const TILE = 256;
const SHRINK = 0.75; // Leaflet takes the nearest level. With this, that is hardly ever enlarged.
const CLOSEST = 5;
const BLOCKY = 3; // the zoom from which pixels show as squares
const UNITS = [[1e3, "km"], [1, "m"], [1e-3, "mm"], [1e-6, "µm"], [1e-9, "nm"]];
const HEAT = [[70, 20, 140], [200, 50, 120], [250, 140, 40], [255, 240, 120]];

const PIXELS = L.extend({}, L.CRS.Simple, { transformation: new L.Transformation(SHRINK, 0, SHRINK, 0) });

// `source(level, row, column)` gives a tile's address. Where it gives none, a coarser tile stands in.
const Tiles = L.GridLayer.extend({
  createTile({ x, y, z }, done) {
    const canvas = Object.assign(document.createElement("canvas"), { width: TILE, height: TILE });
    const { source, top } = this.options;
    let up = 0;
    while (up - z < top && !source(up - z, y >> up, x >> up)) up++;
    const picture = (canvas.picture = Object.assign(new Image(), { fetchPriority: "high" }));
    picture.onerror = () => done(new Error("unreadable"), canvas);
    picture.onload = () => {
      const [left, above] = [x, y].map((at) => -(at % 2 ** up) * TILE);
      canvas.getContext("2d").drawImage(picture, left, above, picture.width << up, picture.height << up);
      done(null, canvas);
    };
    picture.src = source(up - z, y >> up, x >> up);
    return canvas;
  },
});

export const boundsOf = ([top, left, height, width]) => L.latLngBounds([top, left], [top + height, left + width]);

export const heatRamp = `linear-gradient(90deg, ${HEAT.map((each) => `rgb(${each})`)})`;

export class Viewer {
  constructor(element) {
    const options = { crs: PIXELS, minZoom: -24, maxZoom: CLOSEST, zoomSnap: 0, wheelPxPerZoomLevel: 90 };
    const plain = { attributionControl: false, zoomControl: false, boxZoom: false, fadeAnimation: false };
    this.map = L.map(element, { ...options, ...plain, renderer: L.canvas({ padding: 0.3 }) }).setView([0, 0], 0);
    this.map.createPane("heat").style.zIndex = 300;
    this.bar = L.DomUtil.create("div", "scale-bar");
    Object.assign(L.control({ position: "bottomleft" }), { onAdd: () => this.bar }).addTo(this.map);
    Object.assign(L.control({ position: "bottomright" }), { onAdd: () => this.#buttons() }).addTo(this.map);
    this.map.on("zoomend", () => this.#measure());
    element.classList.add("viewer");
    new ResizeObserver(() => element.clientWidth && this.map.invalidateSize()).observe(element);
  }

  // `pixelSize` is in metres, if it is known.
  show(size, pixelSize, source) {
    Object.assign(this, { size, pixelSize });
    this.tiles?.remove();
    this.map.invalidateSize();
    this.map.options.minZoom = -24;
    this.fit();
    this.map.options.minZoom = this.map.getZoom() - 1.5;
    this.paint(source);
    this.#measure();
  }

  // The same scene from other tiles, as after a change of contrast. The old ones stay until those have come.
  paint(source) {
    const top = Math.max(0, Math.ceil(Math.log2(Math.max(...this.size) / TILE)));
    const zooms = { minZoom: -24, minNativeZoom: -top, maxNativeZoom: 0, updateWhenZooming: false };
    const old = this.tiles;
    this.tiles = new Tiles({ source, top, ...zooms, tileSize: TILE * SHRINK, bounds: boundsOf([0, 0, ...this.size]) });
    this.tiles.once("load remove", () => old?.remove());
    this.tiles.on("tileerror", ({ tile }) => this.map.fire("unreadable", { address: tile.picture.src }));
    this.tiles.on("tileunload", ({ tile }) => Object.assign(tile.picture, { onload: null, onerror: null, src: "" }));
    this.tiles.addTo(this.map);
  }

  fit() {
    this.map.fitBounds(boundsOf([0, 0, ...this.size]), { padding: [16, 16], animate: false });
  }

  // With some of its surroundings.
  frame(box, room = 2) {
    this.map.fitBounds(boundsOf(box).pad(room), { maxZoom: BLOCKY, animate: false });
  }

  // Of the screen, for each of the scene's.
  get scale() {
    return SHRINK * 2 ** this.map.getZoom();
  }

  pointOf(event) {
    const { lat, lng } = this.map.mouseEventToLatLng(event);
    return [lat, lng];
  }

  rectangle(box, style) {
    const plain = { interactive: false, fill: false, weight: 2, lineJoin: "miter", lineCap: "butt", smoothFactor: 0 };
    return L.rectangle(boundsOf(box), { ...plain, ...style });
  }

  // Text beside a box's top right corner, so that it covers none of the box.
  tag([top, left, , width], text, className) {
    const html = Object.assign(document.createElement("span"), { textContent: text });
    const icon = L.divIcon({ html, className: `tag ${className}`, iconSize: [0, 0] });
    return L.marker([top, left + width], { icon, keyboard: false });
  }

  // Rows of shares from 0 to 1, which together cover the box.
  heat(rows, box) {
    const canvas = Object.assign(document.createElement("canvas"), { width: rows[0].length, height: rows.length });
    const cells = new ImageData(canvas.width, canvas.height);
    rows.flat().forEach((share, at) => cells.data.set(heatColour(share), 4 * at));
    canvas.getContext("2d").putImageData(cells, 0, 0);
    const overlay = L.imageOverlay(canvas.toDataURL(), boundsOf(box), { pane: "heat", className: "heat", opacity: 0.65 });
    const [below, beside] = this.size.map((side, axis) => 100 - (100 * side) / box[2 + axis]); // beyond the scene
    return overlay.on("add", () => (overlay.getElement().style.clipPath = `inset(0 ${beside}% ${below}% 0)`));
  }

  #measure() {
    const longest = (110 / this.scale) * (this.pixelSize ?? 1);
    const power = 10 ** Math.floor(Math.log10(longest));
    const length = power * [5, 2, 1].find((each) => each * power <= longest * 1.001);
    const [unit, name] = this.pixelSize ? (UNITS.find(([each]) => each <= length * 1.001) ?? UNITS.at(-1)) : [1, "px"];
    this.bar.textContent = `${(+(length / unit).toPrecision(2)).toLocaleString("en")} ${name}`;
    this.bar.style.width = `${(110 * length) / longest}px`;
    this.map.getContainer().classList.toggle("is-close", this.map.getZoom() > BLOCKY);
  }

  #buttons() {
    const group = L.DomUtil.create("div", "zoom-buttons");
    const actions = [
      ["+", "Zoom in", () => this.map.zoomIn()],
      ["−", "Zoom out", () => this.map.zoomOut()],
      ["Fit", "Show the whole scene", () => this.fit()],
    ];
    for (const [textContent, title, onclick] of actions) {
      group.append(Object.assign(document.createElement("button"), { type: "button", textContent, title, ariaLabel: title, onclick }));
    }
    L.DomEvent.disableClickPropagation(group);
    return group;
  }
}

// The square root brings out the faint places, and the faintest fade so that the scene shows through.
function heatColour(share) {
  const at = Math.sqrt(Math.min(1, Math.max(0, share))) * (HEAT.length - 1);
  const [below, above] = [HEAT[Math.floor(at)], HEAT[Math.ceil(at)]];
  return [...below.map((value, band) => value + (above[band] - value) * (at % 1)), 200 * Math.min(1, at * 1.2)];
}
