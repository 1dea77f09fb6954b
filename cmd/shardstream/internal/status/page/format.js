const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

export const count = (n) => (n < 10000 ? Math.round(n).toLocaleString("en") : compact.format(n));

export const percent = (share) => `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;

export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

export function bytes(n) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, n)) / 10));
  const value = n / 1024 ** power;
  return `${Number(value.toFixed(value < 10 ? 1 : 0))} ${units[power]}`;
}

export function duration(seconds) {
  const [unit, size] = seconds >= 7200 ? ["h", 3600] : seconds >= 120 ? ["min", 60] : ["s", 1];
  return `${Number((seconds / size).toFixed(1))} ${unit}`;
}
