// Keeps the reader's place on the screen through a refresh, and brings it back on Back and Forward.

const POINTER_REST_MS = 1500;

let pointerMovedAt = -Infinity;

const topOf = (element) => element.getBoundingClientRect().top;

function keepingPlace(change) {
  const pointedAt = document.querySelector("main button:hover");
  const candidates = [pointedAt, document.activeElement, ...selectionEnds().map((node) => node.parentElement)];
  const anchor = candidates.find(
    (one) => one?.closest("main") && !one.matches("h1") && topOf(one) >= 0 && topOf(one) < innerHeight,
  );
  const top = anchor && topOf(anchor);
  change();
  addRoom(0, 0);
  if (!anchor?.isConnected || Math.abs(topOf(anchor) - top) < 1) return;
  const wantedScroll = scrollY + topOf(anchor) - top;
  addRoom(Math.max(0, -wantedScroll), wantedScroll + innerHeight);
  scrollBy(0, topOf(anchor) - top);
}

// A page cannot be scrolled beyond its ends, so it is made longer for as long as the reader's place needs that.
function addRoom(above, leastHeight) {
  document.body.style.setProperty("--room-above", `${above}px`);
  document.body.style.setProperty("--least-height", `${leastHeight}px`);
}

// Groups are sorted by figures that change, which would put another group's button under the pointer.
function keepOrderWhileInUse(page) {
  for (const list of document.querySelectorAll("main :is(.groups, .items):is(:hover, :focus-within)")) {
    const kept = [...list.children].map((item) => item.id && page.getElementById(item.id)).filter(Boolean);
    kept[0]?.parentElement.prepend(...kept);
  }
}

function notePointer(event) {
  const isOnList = event.target.closest?.("tbody, .groups, .items, .lanes, .steps, .tree, .plot");
  pointerMovedAt = isOnList || event.buttons ? performance.now() : -Infinity;
}

// A list must not shift under a pointer that is on its way to a row.
const isPointerAiming = () => performance.now() - pointerMovedAt < POINTER_REST_MS;

function rememberPlace(element = document.activeElement) {
  const item = element?.closest("main [id]");
  const place = { scrollY, item: item?.id, href: element?.getAttribute("href"), top: item && topOf(item) };
  history.replaceState(place, "");
}

function restorePlace(place) {
  const item = place?.item && byId(place.item);
  const links = item ? [item, ...item.querySelectorAll("a[href]")] : [];
  const link = place?.href && links.find((one) => one.getAttribute("href") === place.href);
  addRoom(0, 0);
  scrollTo(0, place?.scrollY ?? 0);
  if (item) scrollBy(0, topOf(item) - place.top);
  const target = link || document.querySelector("#sign-in input") || document.querySelector("h1");
  if (target) focusOn(target);
}

function focusOn(target) {
  if (!target.matches("a, input")) target.tabIndex = -1;
  target.focus({ preventScroll: true });
}
