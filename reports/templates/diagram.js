// Colours the diagram of the machines for the moment that the slider names.
(() => {
  const { percents, edges_s: edges, shades } = JSON.parse(document.getElementById("diagram-data").textContent);
  const [diagram, slider, play, whole, moment] = ["diagram", "slider", "play", "whole", "moment"].map(
    (id) => document.getElementById(id),
  );
  const parts = [...diagram.querySelectorAll("[data-row]")].map((element) => {
    const figure = element.querySelector("b");
    const outages = JSON.parse(element.dataset.down ?? "[]");
    return { element, figure, outages, row: percents[element.dataset.row], mean: +element.dataset.mean, text: figure?.textContent };
  });
  const [DARK_FROM, FRAME_MS] = [60, 60];
  const overall = moment.textContent;
  let timer = null;

  // A step of null is the mean of the whole run.
  function show(step) {
    const time = (edges[step] + edges[step + 1]) / 2;
    for (const { element, figure, outages, row, mean, text } of parts) {
      const isDown = step !== null && outages.some(([start, end]) => start <= time && time < end);
      const percent = step === null ? mean : row[step];
      element.style.background = shades[percent];
      element.classList.toggle("dark", percent >= DARK_FROM);
      element.classList.toggle("down", isDown);
      if (figure) figure.textContent = isDown ? "down" : step === null ? text : `${percent}%`;
    }
    diagram.classList.toggle("moving", step !== null);
    moment.textContent = step === null ? overall : `at ${timeText(time, edges[1])}`;
    slider.setAttribute("aria-valuetext", moment.textContent);
  }

  function pause() {
    clearInterval(timer);
    timer = null;
    play.textContent = "Play";
  }

  function advance() {
    slider.stepUp();
    show(+slider.value);
    if (slider.value === slider.max) pause();
  }

  slider.max = edges.length - 2;
  slider.addEventListener("input", () => (pause(), show(+slider.value)));
  whole.addEventListener("click", () => (pause(), show(null), (slider.value = 0)));
  play.addEventListener("click", () => {
    if (timer !== null) return pause();
    if (slider.value === slider.max) slider.value = 0;
    play.textContent = "Pause";
    show(+slider.value);
    timer = setInterval(advance, FRAME_MS);
  });
  for (const control of [slider, play, whole]) control.hidden = false;
})();
