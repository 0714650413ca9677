// The server writes times in UTC. Here all of them become times in the reader's zone, and typed times go back.

const MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");
const WEEKDAYS = "Sun Mon Tue Wed Thu Fri Sat".split(" ");
const ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;

const twoDigits = (number) => String(number).padStart(2, "0");
const timeOfDay = (moment) => [moment.getHours(), moment.getMinutes(), moment.getSeconds()].map(twoDigits).join(":");
const isoDate = (moment) => [moment.getFullYear(), moment.getMonth() + 1, moment.getDate()].map(twoDigits).join("-");

function formatTime(moment, detail) {
  const today = new Date();
  const day = `${moment.getDate()} ${MONTHS[moment.getMonth()]}`;
  const full = `${day} ${moment.getFullYear()}, ${timeOfDay(moment)}`;
  if (detail === "weekday") return `${WEEKDAYS[moment.getDay()]} ${full}`;
  if (detail === "full" || (detail === "short" && moment.getFullYear() !== today.getFullYear())) return full;
  if (detail === "dated") return `${day}, ${timeOfDay(moment).slice(0, 5)}`;
  return isoDate(moment) === isoDate(today) ? timeOfDay(moment) : `${day}, ${timeOfDay(moment)}`;
}

function localize(page) {
  for (const time of page.querySelectorAll("time[data-clock]")) {
    const moment = new Date(time.dateTime);
    time.title = `${formatTime(moment, "weekday")} (${ZONE})`;
    time.textContent = formatTime(moment, time.dataset.clock);
  }
  for (const title of page.querySelectorAll("title[data-from]")) {
    title.textContent += ` · ${formatTime(new Date(1000 * title.dataset.from), "short")}`;
  }
  for (const input of page.querySelectorAll("input[data-time][value]")) {
    const moment = /^\d{4}-.*(Z|[+-]\d\d:\d\d)$/.test(input.defaultValue) && new Date(input.defaultValue);
    if (moment && !isNaN(moment)) input.defaultValue = `${isoDate(moment)} ${timeOfDay(moment)}`;
  }
  for (const name of page.querySelectorAll("[data-zone]")) name.textContent = ZONE;
}

// An address then means the same time in every zone. A duration, or anything unclear, is left for the server.
function withZone(typed) {
  const [, date, hour, rest] = /^(\d{4}-\d\d-\d\d)?[ T]?(?:(\d\d?)(:\d\d(?::\d\d)?))?$/.exec(typed.trim()) ?? [];
  if (!date && !hour) return typed;
  const day = date ?? isoDate(new Date());
  const moment = new Date(`${day}T${twoDigits(hour ?? 0)}${rest ?? ":00"}`);
  // A browser reads 30 February as a day in March.
  return isNaN(moment) || isoDate(moment) !== day ? typed : moment.toISOString().replace(".000", "");
}
