// Text formatting. Times are shown in the place's local time, regardless of the browser's time zone.

const TIME_FORMAT = { hour: "2-digit", minute: "2-digit", hourCycle: "h23", timeZone: "UTC" };
const DATE_FORMAT = { weekday: "short", day: "numeric", month: "short", timeZone: "UTC" };

/** Parses the wall-clock part of an ISO 8601 time as UTC, and ignores its offset. */
export const parseWallClock = (isoTime) =>
  new Date(`${isoTime.slice(0, 10)}T${isoTime.slice(11, 19) || "00:00:00"}Z`);
export const formatTime = (date) => date.toLocaleString("en-GB", TIME_FORMAT);
export const formatDate = (date) => date.toLocaleString("en-GB", DATE_FORMAT);
export const formatDateTime = (date) => `${formatDate(date)}, ${formatTime(date)}`;
export const formatCount = (number, noun) =>
  `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
export const formatPercent = (fraction) =>
  fraction < 0.005 ? "<1%" : fraction > 0.995 ? ">99%" : `${Math.round(fraction * 100)}%`;
// Long ids, such as those of phone exports and stays, are unreadable. Their suffix distinguishes places.
export const getPlaceLabel = ({ name, category, place }) =>
  name ?? category ?? (/^\S{20,}$/.test(place) ? `Unnamed place ${place.slice(-4)}` : place);

export function formatDuration(seconds) {
  const minutes = Math.round(seconds / 60);
  return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}
