// Makes the page on screen equal to a fresh one. An element is known by its id or address, never by its place,
// so focus, selection and typed text stay with their item.

function identity(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  return `${node.nodeName} ${node.id || node.getAttribute("href") || node.getAttribute("name") || ""}`;
}

function selectionEnds() {
  const selection = getSelection();
  return selection.isCollapsed ? [] : [selection.anchorNode, selection.focusNode];
}

// What the reader is on. A button is not among it, because one that can do nothing any more must go.
function nodesInUse() {
  const focused = document.activeElement;
  return [...selectionEnds(), ...(focused?.matches("a, input, select, textarea, summary") ? [focused] : [])];
}

function patch(old, fresh, inUse = nodesInUse()) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data === fresh.data) return;
    if (fresh.data.startsWith(old.data)) old.appendData(fresh.data.slice(old.length));
    else if (!inUse.includes(old)) old.data = fresh.data;
    return;
  }
  if (old.isEqualNode(fresh)) return;
  if (old.open) fresh.open = true;
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "tabindex") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  if (!old.hasAttribute("data-filled-by-script")) patchChildren(old, fresh, inUse);
}

function patchChildren(parent, freshParent, inUse) {
  const unmatched = new Map();
  for (const child of parent.childNodes) {
    const key = identity(child);
    unmatched.get(key)?.push(child) ?? unmatched.set(key, [child]);
  }
  const wanted = [...freshParent.childNodes].map((fresh) => {
    const old = unmatched.get(identity(fresh))?.shift();
    if (old) patch(old, fresh, inUse);
    return old ?? fresh;
  });
  for (const gone of [...unmatched.values()].flat()) {
    if (!inUse.some((node) => gone.contains(node))) gone.remove();
    // It stays while the reader is on it, and is marked as out of date.
    else gone.setAttribute?.("data-gone", "");
  }
  putInOrder(parent, wanted, [document.activeElement, ...inUse]);
}

// Moving an element would take its focus and its scrolling, so as few as possible are moved.
function putInOrder(parent, wanted, pinned) {
  const isWanted = new Set(wanted);
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node.parentNode === parent && node.nodeType === Node.ELEMENT_NODE) {
      while (next && (next.nodeType !== Node.ELEMENT_NODE || !isWanted.has(next))) next = next.nextSibling;
      if (pinned.some((one) => node.contains(one))) next = node;
    }
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}
