// The stretch of time and the cursor that all charts share, and what a pointer does to them.

// Strings become text nodes, which is the only way that a recording's words reach the page.
function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

const byId = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

// The page's values are good for four significant digits.
function figure(value, digits = 4) {
  const rounded = Number(value.toPrecision(digits));
  const isPlain = rounded === 0 || (Math.abs(rounded) >= 1e-4 && Math.abs(rounded) < 1e6);
  return (isPlain ? String(rounded) : rounded.toExponential()).replace(/^-/, "−");
}

// Round values from low to high, about `count` of them.
function roundValues(low, high, count) {
  const rough = (high - low) / Math.max(count, 1);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power * 1.4 >= rough);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step);
}

const view = {
  runs: [],
  charts: [],
  from: 0,
  to: 1,
  cursor: null,
  selection: null,
  onPaint: () => {},

  shownRuns() {
    return this.runs.filter((run) => run.isShown);
  },

  seconds(time) {
    return `${time.toFixed(clamp(Math.ceil(-Math.log10(this.runs[0].period) - 1e-6), 2, 9))} s`;
  },

  whole() {
    const ends = (run) => [run.start, run.end, run.events.at(-1)?.time ?? run.end];
    const times = this.runs.flatMap((run) => ends(run).map((time) => time + run.shift));
    return [Math.min(...times), Math.max(...times) + this.runs[0].period];
  },

  show(from, to) {
    const [start, end] = this.whole();
    const span = clamp(to - from, Math.max(4 * this.runs[0].period, end * 1e-12), end - start);
    this.from = clamp((from + to - span) / 2, start, end - span);
    this.to = this.from + span;
    this.redraw();
  },

  zoom(factor, centre = this.cursor ?? (this.from + this.to) / 2) {
    this.show(centre + (this.from - centre) * factor, centre + (this.to - centre) * factor);
  },

  point(time) {
    this.cursor = time;
    this.schedule();
  },

  // Shows what led up to an event.
  visit(event) {
    const time = event.time + event.run.shift;
    const span = Math.max(3, 50 * event.run.period);
    this.show(time - 0.75 * span, time + 0.25 * span);
    this.point(time);
  },

  step(rows) {
    const [run] = this.runs;
    const index = run.rowBefore((this.cursor ?? this.from) + 1e-10) + rows;
    const time = run.rows[clamp(index, 0, run.rows.length - 1)].start;
    const beyond = time - clamp(time, this.from, this.to);
    if (beyond) this.show(this.from + beyond, this.to + beyond);
    this.point(time);
  },

  redraw() {
    for (const chart of this.charts) chart.isStale = true;
    this.schedule();
  },

  schedule() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      for (const chart of this.charts) chart.paint();
      this.onPaint();
    });
  },
};

// A canvas along the time axis. It is drawn only while it is on the screen, since a page may have hundreds.
class Chart {
  static LEFT = 58;
  static RIGHT = 10;
  static AXIS = 18;

  constructor() {
    this.canvas = element("canvas", "");
    this.marker = element("div", "marker");
    this.area = element("div", "area", this.canvas, this.marker);
    view.charts.push(this);
    const invalidate = () => {
      this.isStale = true;
      view.schedule();
    };
    new ResizeObserver(invalidate).observe(this.area);
    const onScroll = (entries) => {
      this.isVisible = entries.at(-1).isIntersecting;
      invalidate();
    };
    new IntersectionObserver(onScroll, { rootMargin: "300px" }).observe(this.area);
    this.listen();
  }

  x(time) {
    return Chart.LEFT + ((time - view.from) / (view.to - view.from)) * (this.right - Chart.LEFT);
  }

  timeAt(pointer) {
    const share = (pointer.clientX - this.area.getBoundingClientRect().left - Chart.LEFT) / (this.right - Chart.LEFT);
    return view.from + clamp(share, 0, 1) * (view.to - view.from);
  }

  listen() {
    let drag = null;
    const on = (type, handle) => this.area.addEventListener(type, handle, { passive: false });
    on("pointerdown", (pointer) => {
      if (pointer.button !== 0) return;
      drag = { time: this.timeAt(pointer), x: pointer.clientX, pans: pointer.shiftKey };
      this.area.setPointerCapture(pointer.pointerId);
    });
    on("pointermove", (pointer) => {
      const time = this.timeAt(pointer);
      if (drag?.pans) return view.show(view.from + drag.time - time, view.to + drag.time - time);
      const selects = drag && Math.abs(pointer.clientX - drag.x) > 4;
      view.selection = selects ? [Math.min(drag.time, time), Math.max(drag.time, time)] : null;
      view.point(time);
    });
    on("pointerup", () => view.selection && view.show(...view.selection));
    on("lostpointercapture", () => (drag = view.selection = null));
    on("dblclick", () => view.show(...view.whole()));
    on("wheel", (wheel) => {
      if (!wheel.ctrlKey && !wheel.metaKey) return;
      wheel.preventDefault();
      view.zoom(Math.exp(clamp(wheel.deltaY, -40, 40) / 120), this.timeAt(wheel));
    });
  }

  paint() {
    if (!this.isVisible) return;
    if (this.isStale) {
      this.isStale = false;
      const { clientWidth: width, clientHeight: height } = this.area;
      Object.assign(this.canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
      Object.assign(this, { right: width - Chart.RIGHT, bottom: height - Chart.AXIS });
      const pen = this.canvas.getContext("2d");
      pen.scale(devicePixelRatio, devicePixelRatio);
      Object.assign(pen, { font: "11px system-ui, sans-serif", textBaseline: "middle", lineJoin: "round" });
      this.drawTimeAxis(pen);
      this.draw(pen);
    }
    const [from, to] = view.selection ?? [view.cursor, view.cursor];
    this.marker.hidden = from === null || from < view.from || from > view.to;
    Object.assign(this.marker.style, { left: `${this.x(from)}px`, width: `${this.x(to) - this.x(from)}px` });
    this.showValues();
  }

  drawTimeAxis(pen) {
    const [grid, faint] = [colour("grid"), colour("faint")];
    pen.textAlign = "center";
    for (const time of roundValues(view.from, view.to, (this.right - Chart.LEFT) / 90)) {
      const [x, label] = [Math.round(this.x(time)), `${Number(time.toPrecision(12))} s`];
      pen.fillStyle = grid;
      pen.fillRect(x, 0, 1, this.bottom);
      pen.fillStyle = faint;
      pen.fillText(label, Math.min(x, this.right + 6 - pen.measureText(label).width / 2), this.bottom + 10);
    }
  }

  clip(pen) {
    pen.beginPath();
    pen.rect(Chart.LEFT, 0, this.right - Chart.LEFT, this.bottom);
    pen.clip();
  }

  // The stretches in view over which `keyOf(row)` stays the same and is not false, each wide enough to be seen.
  stretches(run, keyOf) {
    const found = [];
    const [first, last] = run.rowsBetween(view.from, view.to);
    for (let index = first; index <= last; index++) {
      const [key, row, next] = [keyOf(index), run.rows[index], run.rows[index + 1]];
      if (key === false) continue;
      const end = next && !next.followsGap ? next.start : row.end + run.period;
      if (end + run.shift < view.from || row.start + run.shift > view.to) continue;
      const [left, right] = [row.start, end].map((time) => clamp(this.x(time + run.shift), Chart.LEFT, this.right));
      const previous = found.at(-1);
      if (previous?.key === key && left <= previous.left + previous.width + 0.01) {
        previous.width = Math.max(previous.width, right - previous.left);
      } else {
        found.push({ key, left: Math.min(left, this.right - 2), width: Math.max(right - left, 2) });
      }
    }
    return found;
  }

  showValues() {}
}

