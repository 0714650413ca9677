"use strict";
// Fetches each page from the server and patches the one on screen, so focus, scrolling and selections stay.
// The token lives in localStorage, which unlike a cookie belongs to this port alone.

const REFRESH_MS = 2000;
const TIMEOUT_MS = 15000;
// A page that is slow to make is asked for less often, so an open tab takes little of the node's time.
const REST_PER_MS_TAKEN = 25;
const LONGEST_REST_MS = 10000;
const TOKEN_ITEM = `rota token ${new URL(document.documentElement.dataset.root, location).pathname}`;
const CLOCKS = {
  second: { timeStyle: "medium", hourCycle: "h23" },
  full: { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" },
};
const formats = new Map(Object.entries(CLOCKS).map(([name, how]) => [name, new Intl.DateTimeFormat([], how)]));

let timer;
let latestLoad = 0;

function call(url, method = "GET") {
  const token = localStorage.getItem(TOKEN_ITEM);
  // A proxy may rewrite the Host header, which would leave the gateway nothing to compare Origin with.
  const headers = { "Rota-Host": location.host, ...(token && { Authorization: `Bearer ${token}` }) };
  const { csrfHeader, csrfToken } = document.getElementById("page").dataset;
  if (csrfHeader) headers[csrfHeader] = csrfToken;
  const redirect = method === "GET" ? "manual" : "follow";
  return fetch(url, { method, headers, redirect, signal: AbortSignal.timeout(TIMEOUT_MS) });
}

function localize(page) {
  for (const time of page.querySelectorAll("time")) {
    const moment = new Date(time.dateTime);
    time.title = formats.get("full").format(moment);
    if (time.dataset.clock) time.textContent = formats.get(time.dataset.clock).format(moment);
  }
}

// Links are relative, and the address changes before the page does.
function resolveLinks(page) {
  for (const [selector, name] of [["a[href]", "href"], ["[data-post]", "data-post"]]) {
    for (const element of page.querySelectorAll(selector)) {
      const url = new URL(element.getAttribute(name), location);
      element.setAttribute(name, url.pathname + url.search + url.hash);
    }
  }
}

function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id) return old.replaceWith(fresh);
  if (old.nodeType === Node.TEXT_NODE && fresh.data.startsWith(old.data)) {
    return old.appendData(fresh.data.slice(old.length));
  }
  if (old.nodeType !== Node.ELEMENT_NODE) return old.replaceWith(fresh);
  if (old.open) fresh.open = true;
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const olds = [...old.childNodes];
  const freshes = [...fresh.childNodes];
  freshes.forEach((child, index) => (olds[index] ? patch(olds[index], child) : old.append(child)));
  olds.slice(freshes.length).forEach((child) => child.remove());
}

async function load({ anew = false } = {}) {
  clearTimeout(timer);
  const thisLoad = ++latestLoad;
  const askedAt = performance.now();
  const response = await call(location.href).catch(() => null);
  const html = await response?.text().catch(() => "");
  const tookMs = performance.now() - askedAt;
  if (thisLoad !== latestLoad) return;
  const page = new DOMParser().parseFromString(html ?? "", "text/html");
  const fresh = page.getElementById("page");
  // The application that mounts us has ended the session, and has a page of its own to show.
  if (response?.type === "opaqueredirect" || (response?.status === 403 && !fresh)) return location.reload();
  document.body.classList.toggle("offline", !fresh);
  if (fresh) {
    localize(page);
    resolveLinks(page);
    document.title = page.title;
    const old = document.getElementById("page");
    anew ? old.replaceWith(fresh) : patch(old, fresh);
  }
  if (response?.status === 401 && fresh) {
    if (localStorage.getItem(TOKEN_ITEM)) say("That is not this node's token.");
    localStorage.removeItem(TOKEN_ITEM);
  }
  markSignedIn();
  refreshIn(Math.max(REFRESH_MS, Math.min(LONGEST_REST_MS, REST_PER_MS_TAKEN * tookMs)));
}

function refreshIn(delayMs) {
  timer = setTimeout(() => document.hidden || document.getElementById("sign-in") || load(), delayMs);
}

function markSignedIn() {
  document.body.classList.toggle("signed-in", localStorage.getItem(TOKEN_ITEM) !== null);
}

function say(text) {
  const toast = document.getElementById("toast");
  toast.textContent = text;
  toast.getAnimations().forEach((animation) => animation.cancel());
  toast.animate({ opacity: [1, 1, 0], offset: [0, 0.9, 1] }, 5000);
}

async function go(url) {
  history.pushState(null, "", url);
  await load({ anew: true });
  scrollTo(0, 0);
}

async function act(button) {
  const { post, done } = button.dataset;
  button.disabled = true;
  try {
    const response = await call(post, "POST");
    say(response.ok ? done : (await response.json()).error);
  } catch {
    say("The node did not answer. It may have acted all the same.");
  }
  await load();
}

addEventListener("click", (event) => {
  const target = event.target.closest("a[href], [data-post], #sign-out");
  if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (target.dataset.post) return act(target);
  if (target.id !== "sign-out") return go(target.getAttribute("href"));
  localStorage.removeItem(TOKEN_ITEM);
  load({ anew: true });
});

addEventListener("submit", (event) => {
  event.preventDefault();
  const form = event.target;
  if (form.id !== "sign-in") {
    return go(`?${new URLSearchParams([...new FormData(form)].filter(([, value]) => value))}`);
  }
  localStorage.setItem(TOKEN_ITEM, form.querySelector("input").value.trim());
  load({ anew: true });
});

addEventListener("popstate", () => load({ anew: true }));
document.addEventListener("visibilitychange", () => document.hidden || document.getElementById("sign-in") || load());

localize(document);
resolveLinks(document);
markSignedIn();
// The browser asked for this page without the token.
if (document.getElementById("sign-in") && localStorage.getItem(TOKEN_ITEM)) {
  document.getElementById("sign-in").hidden = true;
  load({ anew: true });
} else {
  refreshIn(REFRESH_MS);
}
