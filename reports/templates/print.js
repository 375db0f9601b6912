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
