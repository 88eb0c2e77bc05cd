// Date, where goja's answers are unlike Node's.

const { define } = require("mends");
const { parse, now, UTC } = Date;
const day = 864e5;

/** @returns {number} what turns the local clock's reading into UTC, at this time */
const lagAt = (time) => new Date(time).getTimezoneOffset() * 6e4;

/**
 * A clock reading that was skipped or repeated counts by the offset before the change. Go's choice varies by zone.
 * @param {number} time goja's answer
 * @param {() => number} readClock the same fields, taken as UTC
 */
function acrossClockChange(time, readClock) {
  const [before, after] = [lagAt(time - day), lagAt(time + day)];
  if (before === after || Number.isNaN(before + after)) return time;
  const clock = readClock();
  if (Number.isNaN(clock)) return time;
  return lagAt(clock + before) === before || lagAt(clock + after) !== after ? clock + before : clock + after;
}

const iso = /^(\d{4}|[+-]\d{6})(-(0[1-9]|1[0-2])(-(0[1-9]|[12]\d|3[01]))?)?(T\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]([01]\d|2[0-3]):?[0-5]\d)?)?$/;
const sqlDay = /^([1-9]\d{3}-\d\d-\d\d) (?=\d\d:\d\d(:\d\d(\.\d+)?)?$)/;

/** goja's own parser is trusted with ISO 8601 alone: it takes the offset in "2024-03-15 10:30-05:00" for the time. */
function parseText(text) {
  const upper = text.toUpperCase().replace(/(:\d\d\.\d{9})\d+/, "$1").replace(sqlDay, "$1T");
  if (!iso.test(upper)) return require("date_text").parse(upper);
  return /T[\d:.]+$/.test(upper) ? acrossClockChange(parse(upper), () => parse(`${upper}Z`)) : parse(upper);
}

exports.Date = function (...args) {
  if (!new.target) return Date();
  if (args.length > 1) return Reflect.construct(Date, [acrossClockChange(new Date(...args).getTime(), () => UTC(...args))], new.target);
  return Reflect.construct(Date, typeof args[0] === "string" ? [parseText(args[0])] : args, new.target);
};
exports.Date.prototype = Date.prototype;
define(exports.Date, { name: "Date", parse: (text) => parseText(`${text}`), now, UTC });

for (const unit of ["FullYear", "Month", "Date", "Hours", "Minutes", "Seconds", "Milliseconds"]) {
  const set = Date.prototype[`set${unit}`];
  define(Date.prototype, {
    [`set${unit}`](...args) {
      const was = this.getTime();
      return this.setTime(acrossClockChange(set.apply(this, args), () => new Date(was - lagAt(was))[`setUTC${unit}`](...args)));
    },
  });
}

/** @param {("date" | "time")[]} halves what the method shows unless told otherwise */
const toLocale = (...halves) =>
  function (locales, options) {
    if (Number.isNaN(this.getTime())) return "Invalid Date";
    return new (require("intl_date").DateTimeFormat)(locales, options, halves).format(this);
  };
define(Date.prototype, {
  constructor: exports.Date,
  toLocaleString: toLocale("date", "time"),
  toLocaleDateString: toLocale("date"),
  toLocaleTimeString: toLocale("time"),
});
