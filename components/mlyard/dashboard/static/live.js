// Fetch the page again and again, and change only what differs, so that focus, selection and scrolling stay.
const PAUSE_MS = 2000;
const stale = document.getElementById("stale");

function update(live, fresh) {
  if (live.nodeName === "DETAILS" && fresh.nodeName === "DETAILS") fresh.open = live.open;
  if (live.isEqualNode(fresh)) return;
  if (live.nodeType !== Node.ELEMENT_NODE || !live.cloneNode().isEqualNode(fresh.cloneNode())) {
    live.replaceWith(fresh);
    return;
  }
  const [olds, news] = [[...live.childNodes], [...fresh.childNodes]];
  news.forEach((node, index) => (index < olds.length ? update(olds[index], node) : live.append(node)));
  olds.slice(news.length).forEach((node) => node.remove());
}

function keepingTheLogAtItsEnd(change) {
  const old = document.querySelector(".log");
  const wasAtEnd = !old || old.scrollHeight - old.scrollTop - old.clientHeight < 24;
  change();
  const log = document.querySelector(".log");
  if (log && wasAtEnd) log.scrollTop = log.scrollHeight;
}

async function refresh() {
  let problem = "";
  try {
    const answer = await fetch(location.href, { signal: AbortSignal.timeout(20000) });
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    if (answer.status === 503 && !document.getElementById("reason")) {
      problem = `The cluster is out of reach, so this page may be out of date. ${page.getElementById("reason").textContent}`;
    } else {
      keepingTheLogAtItsEnd(() => update(document.querySelector("main"), page.querySelector("main")));
      document.title = page.title;
    }
  } catch {
    problem = "The dashboard does not answer, so this page may be out of date. Run mlyard ui again.";
  }
  if (stale.textContent !== problem) stale.textContent = problem;
  stale.hidden = !problem;
}

async function keepFresh() {
  document.querySelector(".log")?.scrollTo(0, 1e9);
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
    if (!document.hidden) await refresh();
  }
}

keepFresh();
