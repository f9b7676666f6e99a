// Formatting of numbers, money and dates.

const LOCALE = "en";
const createNumberFormatter = (options) => new Intl.NumberFormat(LOCALE, options).format;
const createDateFormatter = (options) => new Intl.DateTimeFormat(LOCALE, { timeZone: "UTC", ...options }).format;

export const formatCount = createNumberFormatter({ maximumFractionDigits: 0 });
export const formatCompact = createNumberFormatter({ notation: "compact", maximumSignificantDigits: 3 });
export const formatPercent = createNumberFormatter({ style: "percent" });
export const formatPrecisePercent = createNumberFormatter({ style: "percent", minimumFractionDigits: 1 });
export const formatDecimal = createNumberFormatter({ minimumFractionDigits: 3, maximumFractionDigits: 3 });

const formatTenths = createNumberFormatter({ maximumFractionDigits: 1 });
export const formatUnits = (amount) => (Math.abs(amount) < 10 ? formatTenths(amount) : formatCount(amount));
export const formatPlural = (amount, noun) => `${formatCount(amount)} ${noun}${amount === 1 ? "" : "s"}`;
export const capitalizeText = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const truncateText = (text, length) => {
  const characters = [...text];
  return characters.length > length
    ? `${characters
        .slice(0, length - 1)
        .join("")
        .trimEnd()}…`
    : text;
};
export const getTitle = (item) => item.title || item.item_id;

const formatCents = createNumberFormatter({ minimumFractionDigits: 2, maximumFractionDigits: 2 });
export let formatMoney = formatCents;

/** Orders may name any currency, or none; only a three-letter code has a known symbol. */
export function setCurrency(currency) {
  formatMoney = /^[a-z]{3}$/i.test(currency ?? "")
    ? createNumberFormatter({ style: "currency", currency })
    : formatCents;
}

const createMonthFormatter = (options) => (name) => createDateFormatter(options)(new Date(`${name}-01T00:00Z`));
export const formatMonth = createMonthFormatter({ month: "long", year: "numeric" });
export const formatShortMonth = createMonthFormatter({ month: "short" });
export const formatMonthAndYear = createMonthFormatter({ month: "short", year: "numeric" });

/** Formats an ISO timestamp in its own UTC offset, not in the browser's time zone. */
const createShopTimeFormatter = (options) => (time) =>
  createDateFormatter({ hourCycle: "h23", ...options })(new Date(`${time.slice(0, 16)}Z`));
export const formatShopTime = createShopTimeFormatter({ dateStyle: "medium", timeStyle: "short" });
export const formatShortShopTime = createShopTimeFormatter({
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
});

export function formatElapsedTime(time) {
  const minutes = (Date.now() - new Date(time)) / 60_000;
  if (minutes < 1) return "just now";
  const [unit, size] = minutes < 60 ? ["minute", 1] : minutes < 48 * 60 ? ["hour", 60] : ["day", 24 * 60];
  return `${formatPlural(Math.floor(minutes / size), unit)} ago`;
}
