// Shows the point of a sweep that the sliders name, beside a pinned one. Names are only ever text.
(() => {
  const data = JSON.parse(document.getElementById("sliders-data").textContent);
  const sliders = [...document.querySelectorAll("#sliders input")];
  const [current, baseline] = ["current", "baseline"].map((id) => document.getElementById(id));
  const [DARK_FROM, DECADE] = [60, data.bars_in_a_decade];
  const placeOf = (point) => Object.keys(data.numbers).find((place) => data.numbers[place] === point) ?? "";

  function made(tag, className, ...children) {
    const element = Object.assign(document.createElement(tag), { className });
    element.append(...children);
    return element;
  }
  const styled = (element, style) => (Object.assign(element.style, style), element);

  // Each workload has one axis for all points, so that its bars move as the sliders do.
  const axes = new Map();
  const barOf = (ms) => Math.log10(ms) * DECADE;
  for (const { workload, first, per_mille: bars, marks } of Object.values(data.points).flatMap((each) => each.spreads)) {
    const ends = [first - 2, first + bars.length + 2, ...marks.flatMap(([, ms]) => [barOf(ms) - 2, barOf(ms) + 2])];
    ends.push(...(axes.get(workload) ?? []));
    axes.set(workload, [Math.min(...ends), Math.max(...ends)]);
  }

  function spread({ workload, measure, first, per_mille: bars, marks }) {
    const [low, high] = axes.get(workload);
    const share = (length) => `${(100 * length) / (high - low)}%`;
    const at = (element, bar) => styled(element, { left: share(bar - low) });
    const plot = made("div", "spread");
    bars.forEach((count, index) => {
      const height = `${(100 * count) / Math.max(...bars)}%`;
      if (count) plot.append(styled(at(made("i", ""), first + index), { width: share(1), height }));
    });
    const kind = (text) => (text.includes("bound") ? "bound" : "mark");
    plot.append(...marks.map(([text, ms]) => at(made("b", kind(text)), barOf(ms))));
    const decades = (high - low) / DECADE;
    for (let power = Math.floor(low / DECADE); power <= high / DECADE; power += Math.ceil(decades / 5))
      for (const ms of (decades < 0.7 ? [1, 1.5, 2, 3, 5, 7] : decades < 1.8 ? [1, 2, 5] : [1]).map((x) => x * 10 ** power))
        if (barOf(ms) > low && barOf(ms) < high - (high - low) / 8)
          plot.append(at(made("span", "", timeText(ms / 1000).replace(/[\d.]+/, Number)), barOf(ms)));
    const legend = marks.map(([text]) => made("span", `key ${kind(text)}`, text));
    return made("div", "", made("p", "soft", `The ${measure} of ${workload}`, ...legend), plot);
  }

  function shaded(element, percent) {
    element.classList.toggle("dark", percent >= DARK_FROM);
    return styled(element, { background: data.shades[percent] });
  }

  // `percents` gives those of the boxes in turn.
  function box([label, ...within], percents) {
    const percent = percents.next().value;
    const part = made("div", percent === null ? "part idle" : "part", `${label} `, made("b", "", percent === null ? "idle" : `${percent}%`));
    if (percent !== null) shaded(part, percent);
    if (!within.length) return part;
    const boxes = made("div", "boxes", ...within.map((inner) => box(inner, percents)));
    return made("div", "box", percent === null ? made("div", "caption", label) : part, boxes);
  }

  function diagram({ shape, percents, tiles }) {
    const turns = percents.values();
    const tile = (percent) => Object.assign(shaded(made("i", ""), percent), { title: `${percent}%` });
    return [
      made("div", "boxes large", ...data.shapes[shape].map((machine) => box(machine, turns))),
      ...tiles.flatMap(([group, each]) => [made("p", "soft", `The machines of ${group}`), made("div", "tiles", ...each.map(tile))]),
    ];
  }

  function show(section, title, place) {
    const values = place ? place.split(",").map((index, key) => `${data.names[key]} = ${data.values[key][index]}`) : [];
    const number = data.numbers[place];
    const point = data.points[number];
    section.replaceChildren(made("h3", "", `${title}: ${values.join(", ")}`));
    if (!point) return section.append(made("p", "note bad", data.errors[number]));
    const outcomes = point.outcomes.map(([name, text]) => made("p", "", made("b", "", name), `: ${text}.`));
    section.append(
      made("div", `note ${point.headline[0]}`, made("strong", "", point.headline[1]), ...outcomes),
      made("dl", "figures", ...point.figures.map(([name, text]) => made("div", "", made("dt", "", name), made("dd", "", text)))),
      ...point.spreads.map(spread),
      ...diagram(point),
    );
  }

  const chosen = () => sliders.map((slider) => slider.value).join();
  function follow() {
    sliders.forEach((slider, key) => {
      slider.nextElementSibling.textContent = data.values[key][slider.value];
      slider.setAttribute("aria-valuetext", data.values[key][slider.value]);
    });
    show(current, "Now", chosen());
  }

  const start = placeOf(data.first).split(",");
  sliders.forEach((slider, key) => ((slider.value = start[key]), slider.addEventListener("input", follow)));
  document.getElementById("pin").addEventListener("click", () => show(baseline, "Baseline", chosen()));
  follow();
  show(baseline, "Baseline", placeOf(0));
})();
