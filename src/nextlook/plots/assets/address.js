// The view lives in the address, so that Back returns to it and a link shares it.
const address = {
  read: () => new URLSearchParams(location.hash.slice(1)),
  write(values) {
    const view = address.read();
    for (const [name, value] of [...view]) if (value === "") view.delete(name); // a section's anchor
    for (const [name, value] of Object.entries(values)) value === null ? view.delete(name) : view.set(name, value);
    history.replaceState(null, "", `#${view}`);
  },
  // Browsers refill controls after the scripts have run, so the view is shown again then.
  follow(show) {
    for (const event of ["pageshow", "hashchange"]) addEventListener(event, () => show(address.read()));
    show(address.read());
  },
};

// Going to a section must not replace the view.
for (const link of document.querySelectorAll("nav a")) {
  link.onclick = (event) => {
    event.preventDefault();
    const section = document.querySelector(link.hash);
    section.tabIndex = -1;
    section.focus({ preventScroll: true });
    section.scrollIntoView();
  };
}
