// What a reader would see to be wrong with the page, in words.
() => {
  const faults = [];
  const isInside = (inner, outer) =>
    inner.left >= outer.left - 1 && inner.right <= outer.right + 1 && inner.top >= outer.top - 1 && inner.bottom <= outer.bottom + 1;
  const overlap = (a, b) =>
    Math.min(a.right, b.right) - Math.max(a.left, b.left) > 2 && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > a.height / 2;

  if (document.documentElement.scrollWidth > innerWidth) faults.push("the page is wider than the window");
  for (const svg of document.querySelectorAll("svg")) {
    const labels = [...svg.querySelectorAll("text")].map((text) => [text.textContent, text.getBoundingClientRect()]);
    for (const [index, [text, box]] of labels.entries()) {
      if (!isInside(box, svg.getBoundingClientRect())) faults.push(`the label "${text}" is clipped`);
      for (const [other, otherBox] of labels.slice(0, index))
        if (overlap(box, otherBox)) faults.push(`the labels "${text}" and "${other}" overlap`);
    }
    // matplotlib clips what is drawn within the axes. Grid lines and shading are there without data.
    const data = [...svg.querySelectorAll("[clip-path]")].filter(
      (each) => !each.closest("[id^='matplotlib.axis']") && !/opacity: 0\.09/.test(each.getAttribute("style")),
    );
    if (!data.some((each) => each.getBBox().width + each.getBBox().height > 0))
      faults.push(`the chart "${labels.at(-1)?.[0]}" is empty`);
  }
  for (const each of document.querySelectorAll("h1, p, dt, dd, td, th, button, output, .part, .caption, .tracks div"))
    if (each.clientWidth && each.scrollWidth > each.clientWidth + 1) faults.push(`"${each.textContent}" overflows`);
  if (matchMedia("print").matches)
    for (const each of document.querySelectorAll(".wide"))
      if (each.scrollWidth > each.clientWidth + 1) faults.push(`"${each.textContent.slice(0, 60)}" runs off the paper`);
  for (const canvas of document.querySelectorAll("canvas")) {
    const [width, height] = [canvas.clientWidth, canvas.clientHeight];
    const copy = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
    copy.drawImage(canvas, 0, 0, width, height);
    const { data } = copy.getImageData(0, 0, width, height);
    let coloured = 0;
    for (let at = 0; at < data.length; at += 4) coloured += Math.abs(data[at] - data[at + 2]) > 40;
    if (coloured < 100) faults.push("the timeline is empty");
  }
  return faults;
}
