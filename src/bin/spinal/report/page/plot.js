// Lines over time, with their values at the cursor.

const EVENT_COLOURS = { fault: "fault", tilt: "fault", trip: "fault", skip: "late", stale: "late", lost: "nan" };
const OVERLAY_OPACITY = 0.38;

class Plot extends Chart {
  constructor(section, title) {
    super();
    Object.assign(this, { section, title });
    // A channel need not be written at every tick.
    this.isSparse = section === "channels";
    // A name, a colour, and a line from each run that has one of that name.
    this.entries = [];
    this.legend = element("div", "legend");
    const heading = element("button", "title", title);
    heading.title = title;
    heading.onclick = () => this.figure.classList.toggle("wide");
    this.figure = element("figure", "", element("figcaption", "", heading), this.area, this.legend);
    this.figure.classList.toggle("wide", section === "base");
  }

  add(line) {
    const isFree = (entry) => entry.name === line.name && entry.lines.every((other) => other.run !== line.run);
    const entry = this.entries.find(isFree) ?? this.addEntry(line.name);
    line.readout = element("output", line.run.isOverlay ? "overlay" : "");
    entry.lines.push(line);
    entry.button.append(line.readout);
  }

  addEntry(name) {
    // A target has the same colour in every plot, whether or not its joint is measured.
    const number = name === "target" && !this.entries.length ? 1 : (this.entries.at(-1)?.number ?? -1) + 1;
    const entry = { name, number, colour: `line-${number % 8}`, lines: [], isShown: true };
    entry.button = element("button", "", element("span", "name", name));
    entry.button.style.setProperty("--colour", `var(--${entry.colour})`);
    entry.button.onclick = () => {
      entry.isShown = !entry.button.classList.toggle("off");
      view.redraw();
    };
    this.entries.push(entry);
    this.legend.append(entry.button);
    return entry;
  }

  // The nearest row, in one direction, at which a sparse line has a value.
  writtenRow({ low, high, nonFinite }, row, direction) {
    while (this.isSparse && low[row] > high[row] && !nonFinite[row] && row + direction in low) row += direction;
    return row;
  }

  // A line as points from left to right, in pieces that gaps part. Rows that share a pixel become one range.
  trace(line) {
    const { run, low, high } = line;
    const [from, to] = run.rowsBetween(view.from, view.to);
    const [first, last] = [this.writtenRow(line, from, -1), this.writtenRow(line, to, 1)];
    const pieces = [];
    let points = null;
    for (let index = first; index <= last; index++) {
      const row = run.rows[index];
      const hasValue = low[index] <= high[index];
      if (row.followsGap || (!hasValue && (!this.isSparse || line.nonFinite[index]))) points = null;
      if (!hasValue) continue;
      if (!points) pieces.push((points = []));
      for (const time of row.isMerged ? [row.start, row.end] : [row.start]) {
        const [x, point] = [this.x(time + run.shift), points.at(-1)];
        if (point && x - point.x < 1) {
          point.low = Math.min(point.low, low[index]);
          point.high = Math.max(point.high, high[index]);
        } else {
          points.push({ x, low: low[index], high: high[index] });
        }
      }
    }
    return pieces;
  }

  draw(pen) {
    const lines = this.entries
      .filter((entry) => entry.isShown)
      .flatMap((entry) => entry.lines.map((line) => ({ ...line, colour: entry.colour })))
      .filter((line) => line.run.isShown)
      // The first run's first line is drawn last, over the others.
      .reverse()
      .sort((a, b) => b.run.isOverlay - a.run.isOverlay);
    const traces = lines.map((line) => this.trace(line));
    const y = this.drawValueAxis(pen, traces.flat(2));
    this.clip(pen);
    for (const run of view.shownRuns()) this.drawTrouble(pen, run, lines.filter((line) => line.run === run));
    lines.forEach((line, index) => {
      pen.fillStyle = pen.strokeStyle = colour(line.colour);
      pen.lineWidth = line.run.isOverlay ? 1.2 : 1.4;
      const opacity = line.run.isOverlay ? OVERLAY_OPACITY : 1;
      for (const points of traces[index]) {
        const outline = new Path2D();
        for (const point of points) outline.lineTo(point.x, y(point.high));
        for (const point of points.toReversed()) outline.lineTo(point.x, y(point.low));
        outline.closePath();
        pen.globalAlpha = 0.3 * opacity;
        pen.fill(outline);
        pen.globalAlpha = opacity;
        pen.stroke(outline);
        // Close up, and where a value stands alone, each tick is a dot.
        if (points.length > 1 && points.at(-1).x - points[0].x < 12 * (points.length - 1)) continue;
        for (const { x, low, high } of points) if (low === high) pen.fillRect(x - 1.5, y(low) - 1.5, 3, 3);
      }
    });
  }

  // Returns the function from a value to its height on the canvas.
  drawValueAxis(pen, points) {
    const [grid, faint] = [colour("grid"), colour("faint")];
    if (!points.length) {
      pen.fillStyle = faint;
      pen.fillText("no values here", (Chart.LEFT + this.right) / 2, this.bottom / 2);
      return null;
    }
    let low = points.reduce((lowest, point) => Math.min(lowest, point.low), Infinity);
    let high = points.reduce((highest, point) => Math.max(highest, point.high), -Infinity);
    const size = Math.max(-low, high);
    const margin = low === high ? size / 10 || 1 : Math.max((high - low) * 0.08, size * 2e-3);
    [low, high] = [low - margin, high + margin];
    const y = (value) => this.bottom * ((high - value) / (high - low));
    pen.textAlign = "right";
    for (const value of roundValues(low, high, this.bottom / 32)) {
      pen.fillStyle = grid;
      pen.fillRect(Chart.LEFT, Math.round(y(value)), this.right - Chart.LEFT, 1);
      pen.fillStyle = faint;
      pen.fillText(figure(value), Chart.LEFT - 6, clamp(y(value), 6, this.bottom - 3));
    }
    return y;
  }

  drawTrouble(pen, run, lines) {
    const shade = (name, opacity, isSo) => {
      pen.fillStyle = colour(name);
      pen.globalAlpha = opacity * (run.isOverlay ? OVERLAY_OPACITY : 1);
      for (const { left, width } of this.stretches(run, isSo)) pen.fillRect(left, 0, width, this.bottom);
    };
    if (!run.isOverlay) shade("fault", 0.06, (row) => run.lanes.status.high[row] > 0);
    if (this.section === "timing") shade("late", 0.25, (row) => run.lanes.late.high[row] > 0);
    shade("nan", 0.45, (row) => lines.some((line) => line.nonFinite[row]));
    for (const event of run.events.filter((event) => event.name === "fault" || event.name === "mode")) {
      pen.fillStyle = colour(event.name === "fault" ? "fault" : "faint");
      pen.globalAlpha = run.isOverlay || event.name === "mode" ? OVERLAY_OPACITY : 1;
      pen.fillRect(Math.round(this.x(event.time + run.shift)), 0, 1, this.bottom);
    }
  }

  showValues() {
    for (const line of this.entries.flatMap((entry) => entry.lines)) {
      const { run, low, high, nonFinite, readout } = line;
      const row = view.cursor === null || !run.isShown ? -1 : this.writtenRow(line, run.rowAt(view.cursor), -1);
      const ends = low[row] <= high[row] ? [...new Set([low[row], high[row]])] : [];
      const range = ends.map((value) => figure(value, ends.length > 1 ? 3 : 4));
      readout.textContent = [range.join(" to "), nonFinite[row] ? "not finite" : ""].filter(Boolean).join(", ");
    }
  }
}

