// Listens for what the reader does, and begins.

addEventListener("click", (event) => {
  const target = event.target.closest("a[href], button");
  if (!target || (target.matches("a") && (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey))) return;
  // The second click of a double click lands on whatever the first has put there.
  if (event.detail > 1 || target.ariaDisabled === "true") return event.preventDefault();
  if (target.matches("a")) {
    event.preventDefault();
    go(target.getAttribute("href"), target);
  } else if (target.dataset.post) act(target);
  else if (target.dataset.download) download(target.dataset);
  else if (target.id === "sign-out") signOut();
  else if (target.closest("#question")) byId("question").close(target.id);
  else if (target.closest("#outage")) load();
});

addEventListener("submit", (event) => {
  event.preventDefault();
  const form = event.target;
  if (form.id === "sign-in") return signIn(form);
  if (form.dataset.post) return act(form);
  const query = String(new URLSearchParams(fieldsOf(form).filter(([, value]) => value)));
  go(form.getAttribute("action") + (query && `?${query}`));
});

// Whoever has typed into a form since its last press means a new action.
addEventListener("input", (event) => event.target.closest("form[data-post]")?.querySelectorAll("button").forEach(endRest));

addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input, textarea, select");
  if (event.repeat && event.key === "Enter" && !event.target.matches("textarea")) event.preventDefault();
  if (event.key === "Escape" && !isTyping) hideOutcome();
  if (event.key === "/" && !isTyping && !event.ctrlKey && !event.metaKey && byId("search")) {
    event.preventDefault();
    byId("search").elements.q.focus();
  }
});

addEventListener("pointermove", notePointer);
addEventListener("pointerup", () => (pointerMovedAt = -Infinity));
addEventListener("popstate", (event) => (byId("sign-in") && !storedToken() ? null : openView(event.state)));
addEventListener("pagehide", () => rememberPlace());
addEventListener("storage", (event) => event.key === TOKEN_ITEM && (event.newValue ? openView() : signOut()));
document.addEventListener("visibilitychange", refresh);

history.scrollRestoration = "manual";
prepare(document);
markSignedIn();
if (!byId("sign-in")) {
  if (history.state) restorePlace(history.state);
  refreshIn(REFRESH_MS);
  finishPage(true);
} else if (storedToken()) {
  // The browser asked for this page without the token.
  document.querySelector("main").replaceChildren();
  openView(history.state);
}
