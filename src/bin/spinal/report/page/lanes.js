// The strips above the plots: each run's modes, its failed and late ticks, and its events.

class Lanes extends Chart {
  static HEIGHT = 19;

  constructor() {
    super();
    this.lanes = view.runs.flatMap((run) => {
      const lanes = [
        ["mode", this.drawModes, !run.lanes.mode.isEmpty],
        ["failed", this.drawStatuses, !run.lanes.status.isEmpty],
        ["late", this.drawLateTicks, !run.lanes.late.isEmpty],
        ["events", this.drawEvents, true],
      ];
      return lanes.filter(([, , isNeeded]) => isNeeded).map(([name, draw]) => ({ run, name, draw }));
    });
    // A mode has the same colour in both runs.
    this.modes = [...new Set(view.runs.flatMap((run) => run.modes))];
    this.area.style.height = `${this.lanes.length * Lanes.HEIGHT + Chart.AXIS}px`;
  }

  draw(pen) {
    this.lanes.forEach(({ run, name, draw }, index) => {
      pen.save();
      pen.translate(0, index * Lanes.HEIGHT);
      pen.globalAlpha = run.isOverlay ? 0.65 : 1;
      pen.fillStyle = colour("faint");
      pen.textAlign = "right";
      pen.fillText(run.isOverlay ? `${name} ²` : name, Chart.LEFT - 6, Lanes.HEIGHT / 2);
      pen.textAlign = "left";
      if (run.isShown) draw.call(this, pen, run);
      pen.restore();
    });
  }

  drawBar(pen, { left, width }, name, label) {
    pen.fillStyle = colour(name);
    pen.fillRect(left, 2, width, Lanes.HEIGHT - 4);
    if (pen.measureText(label).width + 10 > width) return;
    pen.save();
    Object.assign(pen, { fillStyle: colour("card"), globalAlpha: 1 });
    pen.fillText(label, left + 5, Lanes.HEIGHT / 2);
    pen.restore();
  }

  drawModes(pen, run) {
    for (const stretch of this.stretches(run, (row) => modeAt(run, row))) {
      const number = this.modes.indexOf(stretch.key);
      this.drawBar(pen, stretch, number < 0 ? "faint" : `mode-${number % 5}`, stretch.key);
    }
  }

  drawStatuses(pen, run) {
    for (const bar of this.stretches(run, (row) => statusAt(run, row))) this.drawBar(pen, bar, "fault", bar.key);
  }

  drawLateTicks(pen, run) {
    for (const bar of this.stretches(run, (row) => run.lanes.late.high[row] > 0)) this.drawBar(pen, bar, "late", "");
  }

  drawEvents(pen, run) {
    const rank = (event) => (event.name === "fault" ? 0 : event.name in EVENT_COLOURS ? 1 : 2);
    const marks = run.events
      .map((event) => ({ event, x: this.x(event.time + run.shift), ink: colour(EVENT_COLOURS[event.name] ?? "faint") }))
      .filter(({ x }) => x >= Chart.LEFT - 0.5 && x <= this.right + 0.5)
      .sort((a, b) => rank(a.event) - rank(b.event));
    // The gravest get their labels first, and their marks last.
    const taken = [];
    for (const { event, x, ink } of marks) {
      const width = pen.measureText(event.name).width + 10;
      const isFree = (left) =>
        left >= Chart.LEFT - 1 &&
        left + width <= this.right + Chart.RIGHT &&
        taken.every(([from, to]) => left >= to || left + width <= from) &&
        marks.every((other) => other.x <= left + 1 || other.x >= left + width - 1);
      const left = [x, x - width].find(isFree);
      if (left === undefined) continue;
      taken.push([left, left + width]);
      pen.fillStyle = ink;
      pen.fillText(event.name, left + 5, Lanes.HEIGHT / 2);
    }
    for (const { x, ink } of marks.reverse()) {
      pen.fillStyle = ink;
      pen.fillRect(Math.round(x) - 1, 2, 2, Lanes.HEIGHT - 4);
    }
  }
}

function modeAt(run, row) {
  const { low, high } = run.lanes.mode;
  return low[row] <= high[row] && (low[row] === high[row] ? run.modes[low[row]] : "several modes");
}

function statusAt(run, row) {
  const { low, high } = run.lanes.status;
  return low[row] <= high[row] && (low[row] === high[row] ? run.statuses[low[row]] : "several failures");
}

