// Fetches the page that the address names, and fetches it again while it is visible.

const REFRESH_MS = 2000;
const NOTABLE_REST_S = 5;
const SLOW_AFTER_MS = 2000;
const LONGEST_POINTER_HOLD_MS = 8000;

// `url` is what is fetched: the address, or the whole of a search that the address began.
let view = { url: location.href, isShown: true, shownAt: new Date() };
let latestLoad = 0;
let refreshTimer;
let slowTimer;

function stopLoading() {
  clearTimeout(refreshTimer);
  clearTimeout(slowTimer);
  return ++latestLoad;
}

function openView(place) {
  view = { url: location.href, isShown: false, place };
  return load();
}

function go(url, from) {
  rememberPlace(from);
  if (new URL(url, location).href !== location.href) history.pushState(null, "", url);
  hideOutcome();
  return openView();
}

async function load({ yieldsToPointer = false } = {}) {
  const thisLoad = stopLoading();
  const askedAt = performance.now();
  if (!view.isSearch && document.body.dataset.connection !== "lost") {
    slowTimer = setTimeout(() => showConnection("slow", "The node has not answered yet."), SLOW_AFTER_MS);
  }
  const response = await call(view.url).catch(() => null);
  const html = await response?.text().catch(() => "");
  if (thisLoad !== latestLoad) return;
  clearTimeout(slowTimer);
  while (yieldsToPointer && isPointerAiming() && performance.now() - askedAt < LONGEST_POINTER_HOLD_MS) {
    await new Promise((resolve) => setTimeout(resolve, 100));
    if (thisLoad !== latestLoad) return;
  }
  const page = new DOMParser().parseFromString(html ?? "", "text/html");
  const isOurs = page.getElementById("page") !== null;
  // The application that mounts us has ended the session, and has a page of its own to show.
  if (response?.type === "opaqueredirect" || (response?.status === 403 && !isOurs)) return location.reload();
  if (isOurs && response.status === 401) return refuseToken();
  if (!isOurs || response.status >= 500) {
    showOutage(page.getElementById("problem")?.textContent);
    return refreshIn(REFRESH_MS);
  }
  const isFirst = !view.isShown;
  show(page);
  const restS = Number(response.headers.get("Rota-Refresh-After"));
  if (restS >= NOTABLE_REST_S) document.querySelector(".live").append(`, every ${Math.round(restS)}s`);
  refreshIn(1000 * restS || REFRESH_MS);
  finishPage(isFirst);
}

function refuseToken() {
  const hadToken = storedToken() !== null;
  signOut();
  if (hadToken) showOutcome("That is not this node's token.", { isFailure: true });
}

function showOutage(cause) {
  // Another view's content must not stand under this address.
  if (!view.isShown && !byId("sign-in")) document.querySelector("main").replaceChildren();
  const age = view.isShown ? ` This page is from ${formatTime(view.shownAt, "short")}.` : "";
  const what = cause ? `The node cannot give this page: ${cause}` : "No connection to the node";
  showConnection("lost", `${what}.${age} Trying again…`);
}

function show(page) {
  prepare(page);
  document.title = page.title;
  const old = byId("page");
  const fresh = page.getElementById("page");
  if (view.isShown) {
    const buttons = new Set(actionButtons());
    keepOrderWhileInUse(page);
    keepingPlace(() => patch(old, fresh));
    for (const button of actionButtons()) if (!buttons.has(button)) holdBack(button);
  } else {
    if (byId("sign-in")) hideOutcome();
    old.replaceWith(fresh);
    restorePlace(view.place);
  }
  Object.assign(view, { isShown: true, shownAt: new Date() });
  showConnection("live");
  markSignedIn();
  markButtons();
}

// Addresses are relative, and the page's own address changes before the page does.
function prepare(page) {
  localize(page);
  for (const name of ["href", "action", "data-post", "data-output", "data-download"]) {
    for (const holder of page.body.querySelectorAll(`[${name}]`)) {
      const url = new URL(holder.getAttribute(name), location);
      holder.setAttribute(name, url.pathname + url.search);
    }
  }
}

function finishPage(isFirst) {
  followOutput();
  const only = isFirst && document.querySelector("[data-replaces-page]");
  const rest = document.querySelector("[data-continues]");
  if (only) {
    history.replaceState(null, "", only.href);
    openView();
  } else if (rest) {
    Object.assign(view, { url: rest.href, isSearch: true });
    load();
  }
}

function refreshIn(delayMs) {
  refreshTimer = setTimeout(refresh, delayMs);
}

function refresh() {
  if (!document.hidden && (storedToken() || !byId("sign-in"))) load({ yieldsToPointer: true });
}
