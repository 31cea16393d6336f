// Puts the page together.

const SECTIONS = {
  base: "Base",
  positions: "Joint positions",
  timing: "Timing",
  events: "Events",
  channels: "Channels",
  inputs: "Inputs",
  outputs: "Outputs",
  velocities: "Joint velocities",
  efforts: "Joint efforts",
  gains: "Gains",
  metadata: "Recorded with",
};

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function summary(run) {
  const { ticks, faults, failed_ticks, missed_deadlines, skipped_periods } = run.totals;
  const rate = run.period_ns ? ` at ${figure(1e9 / run.period_ns)} Hz` : "";
  const length = `${view.seconds(run.end - run.start)}${run.time === "ticks" ? " of simulated time" : ""}`;
  const isFormat1 = run.metadata.format === "1";
  const troubles = [
    [faults, "fault"],
    [failed_ticks, "failed tick"],
    [missed_deadlines, "missed deadline"],
    ...(skipped_periods ? [[skipped_periods, "skipped period"]] : []),
  ].filter(([count]) => count || !isFormat1);
  const pipeline = run.metadata.pipeline?.split("/").at(-1);
  const facts = [
    ...[pipeline, length, counted(ticks, "tick") + rate].filter(Boolean).map((fact) => element("li", "", fact)),
    ...troubles.map(([count, noun]) => element("li", count ? "bad" : "", counted(count, noun))),
  ];
  const name = run.isOverlay ? overlayControls(run) : element("h1", "", run.file);
  const [fault, tilt] = ["fault", "tilt"].map((name) => run.events.find((event) => event.name === name));
  // Within a second of each other, they are one fall.
  const incidents = Math.abs(fault?.time - tilt?.time) < 1 ? [fault] : [fault, tilt].filter(Boolean);
  const notes = [...run.notes];
  if (isFormat1) notes.push("format 1 does not record faults, modes, missed deadlines or the sensors' ages");
  if (run.isMerged) {
    notes.push("the run is long, so a band shows the range of several ticks; --from and --to give any part in full");
  }
  return element(
    "section",
    run.isOverlay ? "overlay" : "",
    element("div", "heading", name, element("ul", "facts", ...facts)),
    ...incidents.sort((a, b) => a.time - b.time).map(incident),
    ...notes.map((note) => element("p", "note", element("b", "", "Note"), note)),
  );
}

function incident(event) {
  const when = `${event.name === "fault" ? "First fault" : "Tilt"} at ${view.seconds(event.time)}`;
  const button = element("button", "incident", element("b", "", when), event.text);
  button.onclick = () => view.visit(event);
  return button;
}

function overlayControls(run) {
  const shown = Object.assign(element("input", ""), { id: "overlay", type: "checkbox", checked: true });
  const shift = Object.assign(element("input", ""), { id: "shift", type: "number", value: 0, step: "any" });
  shown.oninput = shift.oninput = () => {
    const wasWhole = view.to - view.from >= 0.999 * (view.whole()[1] - view.whole()[0]);
    Object.assign(run, { isShown: shown.checked, shift: clamp(shift.valueAsNumber || 0, -1e9, 1e9) });
    view.show(...(wasWhole ? view.whole() : [view.from, view.to]));
  };
  const name = element("label", "", shown, element("h2", "", `² ${run.file}`));
  return element("div", "controls", name, element("label", "", "in pale lines, moved by", shift, "s"));
}

// The runs share a plot where they have the same title in the same section.
function plotsOf(section) {
  const plots = new Map();
  for (const { title, lines } of view.runs.flatMap((run) => run.plots).filter((plot) => plot.section === section)) {
    for (const line of lines.filter((line) => section !== "timing" || !line.isEmpty)) {
      if (!plots.has(title)) plots.set(title, new Plot(section, title));
      plots.get(title).add(line);
    }
  }
  return plots.size ? element("div", "plots", ...[...plots.values()].map((plot) => plot.figure)) : null;
}

function table(header, rows) {
  const head = element("thead", "", element("tr", "", ...header.map((cell) => element("th", "", cell))));
  return element("div", "table", element("table", "", head, element("tbody", "", ...rows)));
}

const tableRow = (className, cells) => element("tr", className, ...cells.map((cell) => element("td", "", cell)));

function eventTable() {
  const events = view.runs.flatMap((run) => run.events).sort((a, b) => a.time - b.time);
  const rows = events.map((event) => {
    const when = element("button", "", view.seconds(event.time));
    const name = event.run.isOverlay ? `${event.name} ²` : event.name;
    const row = tableRow(EVENT_COLOURS[event.name] ?? "", [when, String(event.tick), name, event.text]);
    row.onclick = () => view.visit(event);
    return row;
  });
  return table(["Time", "Tick", "Event", "Message"], rows);
}

function metadataTable() {
  const records = view.runs.map((run) => new Map(Object.entries(run.metadata)));
  const keys = [...new Set(records.flatMap((record) => [...record.keys()]))];
  const rows = keys.map((key) => tableRow("", [key, ...records.map((record) => record.get(key) ?? "")]));
  return table(["", ...view.runs.map((run) => run.file)], rows);
}

function section([id, heading]) {
  const content = id === "events" ? eventTable() : id === "metadata" ? metadataTable() : plotsOf(id);
  if (!content) return [];
  const made = element("details", "", element("summary", "", heading), content);
  return Object.assign(made, { id, open: id !== "gains" });
}

// What the first run was doing at the cursor.
function readout() {
  if (view.cursor === null) return "";
  const [run] = view.runs;
  const index = run.rowAt(view.cursor);
  const row = run.rows[index];
  const reach = (view.to - view.from) / 300;
  const near = run.events.filter((event) => event.text && Math.abs(event.time - view.cursor) <= reach);
  const event = near.find((event) => event.name === "fault") ?? near.at(-1);
  const parts = [
    view.seconds(row && !row.isMerged ? row.start : view.cursor),
    !row ? "no tick" : row.isMerged ? `ticks ${row.tick} to ${row.lastTick}` : `tick ${row.tick}`,
    modeAt(run, index),
    statusAt(run, index),
    run.lanes.late.high[index] > 0 && "late",
    event && `${event.name}: ${event.text}`,
  ];
  return parts.filter(Boolean).join(" · ");
}

// The address holds the stretch in view, as #FROM,TO, so that a link can point at a moment.
function followAddress() {
  const [from, to] = location.hash.slice(1).split(",").map(parseFloat);
  view.show(...(Number.isFinite(to - from) && from < to ? [from, to] : view.whole()));
}

let addressTimer;
view.onPaint = () => {
  byId("span").textContent = `${view.seconds(view.from)} to ${view.seconds(view.to)}`;
  byId("readout").textContent = readout();
  clearTimeout(addressTimer);
  const hash = `#${[view.from, view.to].map((time) => Number(time.toPrecision(12)))}`;
  // Browsers refuse an address that changes at every frame.
  addressTimer = setTimeout(() => history.replaceState(null, "", hash), 400);
};

function filterPlots() {
  const word = byId("filter").value.trim().toLowerCase();
  for (const plot of view.charts.filter((chart) => chart instanceof Plot)) {
    const names = [plot.title, ...plot.entries.map((entry) => entry.name)];
    plot.figure.hidden = plot.section !== "base" && !names.some((name) => name.toLowerCase().includes(word));
  }
}

const ACTIONS = {
  0: () => view.show(...view.whole()),
  "+": () => view.zoom(0.5),
  "=": () => view.zoom(0.5),
  "-": () => view.zoom(2),
  ArrowLeft: () => view.step(-1),
  ArrowRight: () => view.step(1),
};

view.runs = await Promise.all([...document.querySelectorAll("script.run")].map(Run.unpack));
document.title = `${view.runs[0].file} · Spinal report`;
document.body.classList.toggle("two-ranges", view.runs.length > 1 && view.runs.some((run) => run.isMerged));
byId("runs").replaceChildren(...view.runs.map(summary));
byId("timeline").append(new Lanes().area);
document.querySelector("main").append(...Object.entries(SECTIONS).flatMap(section));

byId("whole").onclick = ACTIONS[0];
byId("closer").onclick = ACTIONS["+"];
byId("farther").onclick = ACTIONS["-"];
byId("filter").oninput = filterPlots;
addEventListener("keydown", (key) => {
  if (key.target.matches("input") || key.ctrlKey || key.metaKey || key.altKey || !(key.key in ACTIONS)) return;
  key.preventDefault();
  ACTIONS[key.key]();
});
addEventListener("hashchange", followAddress);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => view.redraw());
followAddress();
