// Keeps the page current. It asks the server for the same page again and changes only what differs,
// so focus, selection, scroll position and typed text all stay.

const INTERVAL = 1500;
const PATIENCE = 30000;
let wallet = "";
let shown = "";
let asked = 0;
let timer;

export function showFor(account) {
  wallet = account ?? "";
  return refresh();
}

export async function refresh() {
  const turn = ++asked;
  const started = performance.now();
  clearTimeout(timer);
  const text = await fetch(location.href, { headers: { "X-Wallet": wallet }, signal: AbortSignal.timeout(PATIENCE) })
    .then((reply) => reply.text())
    .catch(() => null);
  if (turn !== asked) return;
  document.getElementById("offline").hidden = text !== null;
  if (text !== null && text !== shown) show((shown = text));
  // A page that is slow to make is asked for less often.
  timer = setTimeout(() => document.hidden || refresh(), Math.max(INTERVAL, 3 * Math.min(performance.now() - started, 3000)));
}

function show(text) {
  const page = new DOMParser().parseFromString(text, "text/html");
  const { chain, market } = document.body.dataset;
  if (page.body.dataset.chain !== chain || page.body.dataset.market !== market) return location.reload();
  document.title = page.title;
  update(document.getElementById("live"), page.getElementById("live"));
}

function update(node, wanted) {
  if (node.isEqualNode(wanted)) return;
  if (node.nodeType !== Node.ELEMENT_NODE) return void (node.nodeValue = wanted.nodeValue);
  for (const name of node.getAttributeNames()) if (!wanted.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of wanted.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);

  // Children are paired by id, or else by kind and order. One that stays is not moved, since that would blur it.
  const kind = (child) => `${child.nodeName}#${child.id ?? ""}`;
  const spare = Map.groupBy(node.childNodes, kind);
  const pairs = [...wanted.childNodes].map((child) => [spare.get(kind(child))?.shift(), child]);
  for (const child of [...spare.values()].flat()) child.remove();
  let previous = null;
  for (const [kept, child] of pairs) {
    if (kept) update(kept, child);
    const placed = kept ?? child;
    if (placed.contains(document.activeElement)) {
      while (placed.previousSibling !== previous) placed.previousSibling.remove();
    } else if (placed.parentNode !== node || placed.previousSibling !== previous) {
      previous ? previous.after(placed) : node.prepend(placed);
    }
    previous = placed;
  }
}

document.addEventListener("visibilitychange", () => document.hidden || refresh());
timer = setTimeout(refresh, INTERVAL);
