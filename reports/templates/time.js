// A time in seconds, with the digits that tell it from one that is `step` seconds away.
function timeText(seconds, step = seconds / 100) {
  const units = [[3600, "h", 7200], [60, "min", 600], [1, "s", 1], [1e-3, "ms", 1e-3], [1e-6, "us", 1e-6]];
  const [size, name] = units.find(([, , from]) => Math.max(seconds, step) >= from) ?? [1e-9, "ns"];
  const digits = step > 0 ? Math.ceil(-Math.log10(step / size) - 1e-9) : 0;
  return `${(seconds / size).toFixed(Math.min(Math.max(digits, 0), 9))} ${name}`;
}
