// Numbers and times, as the page writes them. All times are in UTC.

export const whole = (number) => Math.round(number).toLocaleString("en");
export const short = new Intl.NumberFormat("en", { notation: "compact" }).format;
export const percent = (share, digits = 1) => `${(share * 100).toFixed(digits)}%`;
export const instant = (time) => new Date(time).toISOString().slice(0, 16).replace("T", " ");
export const timeOfDay = (time) => new Date(time).toISOString().slice(11, 19);

// Prices come with no currency.
export function amount(number) {
  const digits = { minimumFractionDigits: 2, maximumFractionDigits: 2 };
  return number == null ? "–" : number.toLocaleString("en", digits);
}

export function duration(ms) {
  const units = [["days", 864e5], ["hours", 36e5], ["minutes", 6e4]];
  const [unit, size] = units.find(([, size]) => ms >= 2 * size) ?? ["s", 1e3];
  return `${whole(Math.floor(Math.max(ms, 0) / size))} ${unit}`;
}

export const NO_MODEL = "There is no model yet. Run `willbuy retrain`.";
