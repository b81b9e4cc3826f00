// Line drawings on a grid of 24.
const PATHS = {
  label: "M4 8V4h4M16 4h4v4M20 16v4h-4M8 20H4v-4M9 9h6v6H9z",
  train: "M4 19h16M5 15l4-5 4 3 6-8M15 5h4v4",
  review: "M4 5h16v14H4zM8 12l3 3 5-6",
  results: "M5 20v-7M12 20V4M19 20V9",
  export: "M12 4v11M7 10l5 5 5-5M5 20h14",
  import: "M12 15V4M7 9l5-5 5 5M5 20h14",
  move: "M6 3l13 9-6 1.5L10 20z",
  object: "M4 6h16v12H4z",
  done: "M5 13l5 5L20 6",
  empty: "M12 4a8 8 0 100 16 8 8 0 000-16zM6.5 17.5l11-11",
  ignore: "M4 4h16v16H4zM4 12l8-8M4 20L20 4M12 20l8-8",
  held: "M6 11h12v9H6zM9 11V7a3 3 0 016 0v4",
  undo: "M9 5L4 10l5 5M4 10h11a5 5 0 010 10h-3",
  redo: "M15 5l5 5-5 5M20 10H9a5 5 0 000 10h3",
  cross: "M6 6l12 12M18 6L6 18",
  edit: "M4 20l1-4L16 5l3 3L8 19zM14 7l3 3",
  list: "M4 6h16M4 12h16M4 18h16",
  previous: "M14 6l-6 6 6 6",
  next: "M10 6l6 6-6 6",
  theme: "M12 4a8 8 0 100 16 8 8 0 000-16zM12 4v16M12 9l4-4M12 14l7-6M12 19l8-7",
  keys: "M3 7h18v11H3zM7 11h1M11.5 11h1M16 11h1M8 14.5h8",
  warning: "M12 4l9 16H3zM12 10v4M12 17v.1",
};

export function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  for (const [attribute, value] of [["viewBox", "0 0 24 24"], ["class", "icon"], ["aria-hidden", true]]) svg.setAttribute(attribute, value);
  path.setAttribute("d", PATHS[name]);
  svg.append(path);
  return svg;
}
