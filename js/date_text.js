// Dates as databases, logs, mail and people write them, read as Node reads them.
// Node finds a date in almost anything; what has no shape known here is invalid.

const { Date: LocalDate } = require("date");

const months = "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC".split(" ");
const monthPattern = new builtins.RegExp(`(?<![A-Z])(${months.join("|")})[A-Z]*-?`);
const zoneHours = { Z: 0, UT: 0, UTC: 0, GMT: 0, EDT: -4, EST: -5, CDT: -5, CST: -6, MDT: -6, MST: -7, PDT: -7, PST: -8 };

const clockPattern = /(?:^|[\s,])(\d\d?):(\d\d?)(?::(\d\d?)(?:\.(\d{1,9}))?)?(?=$|[\sZ+-])(?:\s+([AP])M\b)?/;
/** A name, an offset, or both. Without a name, an offset follows the clock (here "@") or a space. */
const zonePattern = /(?<![A-Z])(Z|UTC?|GMT|[ECMP][SD]T)(?![A-Z\d])|(?<=[@\s]|Z|UTC?|GMT|[ECMP][SD]T)([+-])(?:(\d\d?):(\d\d)|(\d\d?)(\d\d)|(\d\d?))(?![\d:])/g;

/** @returns {number[] | undefined} the year, the month from 0, and the day */
function readDay(text) {
  const named = months.indexOf(monthPattern.exec(text)?.[1]) + 1;
  // Words before the first number, such as a weekday, mean nothing.
  const rest = text.replace(monthPattern, " ").replace(/^[A-Z\s,.:]*[\s,.:]/, (words) => (monthPattern.test(words) ? "?" : "")).replace("@", " ");
  if (!/^[\s,./]*(\d{1,6}(?!\d)-?[\s,./]*){1,3}$/.test(rest) || /-\W*$/.test(rest)) return;
  const [a, b = 1, c = 1] = rest.match(/\d+/g).map(Number);
  const isDay = (n) => n >= 1 && n <= 31;
  const [yearLast, yearFirst] = named ? [[b, named, a], [a, named, b]] : [[c, a, b], [a, b, c]];
  const [year, month, day] = isDay(a) ? yearLast : yearFirst;
  if (month >= 1 && month <= 12 && isDay(day)) return [year + (year < 50 ? 2000 : year < 100 ? 1900 : 0), month - 1, day];
}

/** @param {string} text in upper case @returns {number} */
function parse(text) {
  let time = [0, 0, 0, 0];
  let offset; // in minutes; the last one given counts
  const clockless = text.replace(/\([^()]*\)/g, " ").replace(clockPattern, (_, hour, minute, second = 0, fraction = "", half) => {
    time = [half ? (hour > 12 ? NaN : (hour % 12) + (half === "P" ? 12 : 0)) : hour, minute, second, fraction.padEnd(3, "0").slice(0, 3)].map(Number);
    return " @";
  });
  const rest = clockless.replace(zonePattern, (whole, name, sign, ...found) => {
    const [hours, minutes = 0] = found.slice(0, 5).filter(Boolean).map(Number);
    const before = clockless.slice(0, found[5]);
    if (name ? !/[\d@]/.test(before) : offset !== 0 && !before.includes("@")) return "?";
    offset = name ? zoneHours[name] * 60 : (sign === "-" ? -1 : 1) * (hours * 60 + minutes);
    return " ";
  });
  const day = readDay(rest);
  const [hour, minute, second, milli] = time;
  if (!day || !(hour < 24 ? minute < 60 && second < 60 : hour === 24 && minute + second + milli === 0)) return NaN;
  return new Date(offset === undefined ? new LocalDate(...day, ...time) : Date.UTC(...day, ...time) - offset * 6e4).getTime();
}

/** @type {Map<string, number>} as a sort reads each date many times */
const known = new Map();

exports.parse = (text) => {
  if (known.size > 50000) known.clear();
  if (!known.has(text)) known.set(text, parse(text));
  return known.get(text);
};
