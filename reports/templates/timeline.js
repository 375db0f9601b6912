// Draws the timeline on a canvas, and lets the reader zoom and move it. Times are nanoseconds.
(() => {
  const { timeline, palette } = JSON.parse(document.getElementById("timeline-data").textContent);
  const [canvas, range, pointed] = ["canvas", "range", "pointed"].map((id) => document.getElementById(id));
  const context = canvas.getContext("2d");
  const [ROW, AXIS, SHORTEST, MOST_ARROWS, NS] = [20, 22, 20, 80, 1e-9];
  const [INK, SOFT, LINE, WASH] = ["#1d2530", "#5b6673", "#e6eaef", "#f4f6f9"];

  let height = AXIS;
  const tracks = timeline.tracks.map((track, index) => {
    if (track.machine !== timeline.tracks[index - 1]?.machine) height += ROW;
    const bars = [];
    for (let at = 0, start = 0; at < track.bars.length; at += 3) {
      start += track.bars[at];
      bars.push({ start, end: start + track.bars[at + 1], name: track.bars[at + 2] });
    }
    height += ROW;
    return { ...track, bars, top: height - ROW };
  });
  canvas.style.height = `${height}px`;

  let [from, to] = timeline.view;
  let width = 1;
  let selected = null; // a track, and one of its bars
  const xOf = (time) => ((time - from) / (to - from)) * width;
  const timeAt = (x) => from + (x / width) * (to - from);

  function view(start, end) {
    const length = Math.min(Math.max(end - start, SHORTEST), timeline.length);
    from = Math.min(Math.max(start, 0), timeline.length - length);
    to = from + length;
    draw();
  }
  const zoom = (factor, about = (from + to) / 2) => view(about - (about - from) / factor, about + (to - about) / factor);
  const move = (share) => view(from + share * (to - from), to + share * (to - from));
  const frame = (start, end) => view(start - (end - start) / 25, end + (end - start) / 25);

  function draw() {
    const ratio = Math.max(devicePixelRatio, 2); // sharp on paper too
    width = canvas.clientWidth || width;
    [canvas.width, canvas.height] = [width * ratio, height * ratio];
    context.scale(ratio, ratio);
    context.font = "11px system-ui, sans-serif";
    context.textBaseline = "middle";
    for (const track of tracks) {
      context.fillStyle = WASH;
      context.fillRect(0, track.top + 2, width, ROW - 4);
    }
    drawAxis();
    tracks.forEach(drawBars);
    drawArrows();
    drawSelection();
    const length = (to - from) * NS;
    range.textContent = `${timeText(length)}, from ${timeText(timeline.origin_s + from * NS, length / 10)}`;
  }

  function drawAxis() {
    const least = ((to - from) * 90) / width;
    const step = [1, 2, 5, 10].map((each) => each * 10 ** Math.floor(Math.log10(least))).find((each) => each >= least);
    for (let offset = 0; offset < to - from; offset += step) {
      const [x, text] = [xOf(from + offset), offset ? `+${timeText(offset * NS, step * NS)}` : "0"];
      context.fillStyle = LINE;
      context.fillRect(x, 4, 1, height);
      context.fillStyle = SOFT;
      if (x + 4 + context.measureText(text).width < width) context.fillText(text, x + 4, 11);
    }
  }

  // A bar under a pixel wide gets only its share of the colour, so that an idle engine looks idle.
  function drawBars({ bars, top, is_inner: isInner }) {
    for (const { start, end, name } of bars) {
      if (start > to) break;
      if (end < from) continue;
      const left = Math.max(xOf(start), 0);
      const length = Math.min(xOf(end), width) - left;
      context.globalAlpha = selected && isInner && name !== selected.bar.name ? 0.35 : 1;
      context.fillStyle = palette[name % palette.length];
      context.fillRect(left, top + 2, length > 4 ? length - 0.7 : Math.max(length, isInner ? 0.05 : 0.8), ROW - 4);
      context.globalAlpha = 1;
      context.fillStyle = selected && isInner && name !== selected.bar.name ? INK : "#fff";
      if (length > 24) context.fillText(fitted(timeline.names[name], length - 6), left + 3, top + ROW / 2);
    }
  }

  // Names differ most at their ends.
  function fitted(name, room) {
    for (let cut = 0; cut < name.length; cut++) {
      const text = cut ? `…${name.slice(cut)}` : name;
      if (context.measureText(text).width <= room) return text;
    }
    return "";
  }

  function drawSelection() {
    if (!selected) return;
    const { track, bar } = selected;
    [context.strokeStyle, context.lineWidth] = [INK, 2];
    context.strokeRect(xOf(bar.start), track.top + 1, Math.max(xOf(bar.end) - xOf(bar.start), 1), ROW - 2);
  }

  function drawArrows() {
    const shown = timeline.arrows.filter(([, start, , end]) => start >= from && end <= to);
    if (shown.length > Math.min(MOST_ARROWS, width / 20)) return;
    context.strokeStyle = context.fillStyle = INK;
    context.globalAlpha = 0.55;
    for (const [source, start, target, end] of shown) {
      const [x, y] = [xOf(end), tracks[target].top + 2];
      context.beginPath();
      context.moveTo(xOf(start), tracks[source].top + ROW - 2);
      context.lineTo(x, y);
      context.stroke();
      context.beginPath();
      context.arc(x, y, 2, 0, 2 * Math.PI);
      context.fill();
    }
    context.globalAlpha = 1;
  }

  function barAt({ offsetX, offsetY }) {
    const track = tracks.find(({ top }) => offsetY >= top && offsetY < top + ROW);
    const within = (slack) => (bar) => bar.start <= timeAt(offsetX + slack) && bar.end >= timeAt(offsetX - slack);
    const bar = track && (track.bars.findLast(within(0)) ?? track.bars.find(within(3)));
    return bar && { track, bar };
  }

  function tell(found) {
    const { track, bar } = found ?? selected ?? {};
    pointed.textContent = bar ? `${timeline.names[bar.name]}: ${timeText((bar.end - bar.start) * NS)} on ${track.name}` : "";
  }

  // The view follows it, at the same scale.
  function select(track, bar) {
    selected = bar ? { track, bar } : null;
    tell();
    const shift = bar && (bar.end < from || bar.start > to) ? (bar.start + bar.end - from - to) / 2 : 0;
    view(from + shift, to + shift);
  }

  function step(along, across) {
    const row = selected ? tracks.indexOf(selected.track) + across : Math.max(tracks.findIndex((x) => x.is_inner), 0);
    const track = tracks[row] ?? selected.track;
    const time = selected?.bar.start ?? from;
    const next = selected && along ? track.bars[track.bars.indexOf(selected.bar) + along] ?? selected.bar : null;
    select(track, next ?? track.bars.find((bar) => bar.end > time) ?? track.bars.at(-1));
  }

  for (const link of document.querySelectorAll("a[data-bar]"))
    link.addEventListener("click", () => {
      const isIt = (bar) => bar.name === +link.dataset.bar;
      const track = tracks.find(({ bars }) => bars.some(isIt));
      const bar = track.bars.find(isIt);
      view(2 * bar.start - bar.end, 2 * bar.end - bar.start);
      select(track, bar);
      setTimeout(() => canvas.focus({ preventScroll: true }));
    });

  // One pointer drags, and two pinch.
  const pointers = new Map();
  canvas.addEventListener("pointerdown", (event) => {
    pointers.set(event.pointerId, event.offsetX);
    canvas.setPointerCapture(event.pointerId);
    const { track, bar } = barAt(event) ?? {};
    select(track, bar);
  });
  canvas.addEventListener("pointermove", (event) => {
    const before = pointers.get(event.pointerId);
    if (before === undefined) return tell(barAt(event));
    const other = [...pointers].find(([id]) => id !== event.pointerId)?.[1];
    pointers.set(event.pointerId, event.offsetX);
    if (other === undefined) move((before - event.offsetX) / width);
    else zoom((Math.abs(event.offsetX - other) + 1) / (Math.abs(before - other) + 1), timeAt(other));
  });
  for (const kind of ["pointerup", "pointercancel"]) canvas.addEventListener(kind, (event) => pointers.delete(event.pointerId));
  canvas.addEventListener("dblclick", (event) => {
    const bar = barAt(event)?.bar;
    bar ? frame(bar.start, bar.end) : zoom(2, timeAt(event.offsetX));
  });
  canvas.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return; // a plain wheel scrolls the page
    event.preventDefault();
    zoom(Math.exp(-Math.max(Math.min(event.deltaY, 50), -50) / 100), timeAt(event.offsetX));
  }, { passive: false });
  canvas.addEventListener("keydown", (event) => {
    const sideways = (way) => (event.shiftKey ? move(way / 5) : step(way, 0));
    const act = {
      "+": () => zoom(2),
      "-": () => zoom(0.5),
      ArrowLeft: () => sideways(-1),
      ArrowRight: () => sideways(1),
      ArrowUp: () => step(0, -1),
      ArrowDown: () => step(0, 1),
      Enter: () => selected && frame(selected.bar.start, selected.bar.end),
      Escape: () => select(),
    }[event.key];
    if (act && !event.ctrlKey && !event.metaKey) event.preventDefault(), act();
  });

  const buttons = {
    "zoom-in": () => zoom(2),
    "zoom-out": () => zoom(0.5),
    "zoom-all": () => view(0, timeline.length),
    "zoom-execution": () => frame(...timeline.opened[0]),
  };
  for (const [id, act] of Object.entries(buttons)) document.getElementById(id)?.addEventListener("click", act);
  new ResizeObserver(draw).observe(canvas);
  matchMedia("print").addEventListener("change", draw);
  view(from, to);
})();
