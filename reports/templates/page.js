// On paper nothing can be unfolded, so all is.
(() => {
  let folded = [];
  function unfold(isPrinting) {
    if (isPrinting) folded.push(...document.querySelectorAll("details:not([open])"));
    for (const each of folded) each.open = isPrinting;
    if (!isPrinting) folded = [];
  }
  addEventListener("beforeprint", () => unfold(true));
  addEventListener("afterprint", () => unfold(false));
  matchMedia("print").addEventListener("change", (event) => unfold(event.matches));
})();

// What is wider than the screen says so.
for (const each of document.querySelectorAll(".wide"))
  new ResizeObserver(() => requestAnimationFrame(() => each.classList.toggle("cut", each.scrollWidth > each.clientWidth + 1))).observe(each);
