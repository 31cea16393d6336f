// A run, unpacked from the block that page.rs wrote. Times are in seconds.

class Run {
  static async unpack(block, index) {
    const text = atob(block.textContent);
    const packed = new Uint8Array(text.length).map((_, place) => text.charCodeAt(place));
    const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
    const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
    const end = bytes.indexOf(10);
    return new Run(JSON.parse(new TextDecoder().decode(bytes.subarray(0, end))), bytes.subarray(end + 1), index);
  }

  constructor(head, planes, index) {
    Object.assign(this, head);
    this.isOverlay = index > 0;
    this.isShown = true;
    // How far the reader has moved it along the time axis.
    this.shift = 0;
    this.rows = head.rows.map(([start, length, tick, ticks, isMerged, followsGap]) => {
      return { start: start / 1e9, end: (start + length) / 1e9, tick, lastTick: tick + ticks, isMerged, followsGap };
    });
    this.events = head.events.map((event) => ({ ...event, time: event.time_ns / 1e9, run: this }));
    this.isMerged = this.rows.some((row) => row.isMerged);
    this.start = this.rows[0].start;
    this.end = this.rows.at(-1).end;
    this.period = head.period_ns / 1e9 || (this.end - this.start) / head.totals.ticks || 1e-3;
    const size = 7 * this.rows.length;
    for (const line of this.plots.flatMap((plot) => plot.lines)) {
      Object.assign(line, unpackSeries(planes.subarray(line.series * size, (line.series + 1) * size)), { run: this });
    }
    const lanes = this.plots.find((plot) => plot.section === "lanes");
    this.lanes = Object.fromEntries(lanes.lines.map((line) => [line.name, line]));
  }

  // The last row that starts no later than a time on the page's axis, or the first.
  rowBefore(time) {
    let [low, high] = [0, this.rows.length - 1];
    while (low < high) {
      const middle = (low + high + 1) >> 1;
      if (this.rows[middle].start + this.shift <= time) low = middle;
      else high = middle - 1;
    }
    return low;
  }

  // The nearest row, or -1 in a gap and beyond the ends.
  rowAt(time) {
    const before = this.rowBefore(time);
    const [row, next] = [this.rows[before], this.rows[before + 1]];
    const own = time - this.shift;
    const index = next && next.start - own < own - row.end ? before + 1 : before;
    const isJoined = next && !next.followsGap && own >= row.start;
    const distance = Math.max(this.rows[index].start - own, own - this.rows[index].end);
    return isJoined || distance < this.period ? index : -1;
  }

  // The first and the last row that it takes to draw from one time to another.
  rowsBetween(from, to) {
    return [this.rowBefore(from), Math.min(this.rowBefore(to) + 1, this.rows.length - 1)];
  }
}

// In a row with no finite value, the low is above the high.
function unpackSeries(planes) {
  const length = planes.length / 7;
  const word = (at) => (planes[at] << 24) | (planes[at + length] << 16) | (planes[at + 2 * length] << 8);
  const lowBits = new Uint32Array(length).map((_, row) => word(row));
  const highBits = lowBits.map((bits, row) => bits ^ word(3 * length + row));
  const [low, high] = [lowBits, highBits].map((bits) => new Float32Array(bits.buffer));
  const nonFinite = planes.subarray(6 * length);
  return { low, high, nonFinite, isEmpty: !low.some(Number.isFinite) && !nonFinite.includes(1) };
}

