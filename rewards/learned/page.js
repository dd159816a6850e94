const LOOK_MS = 500; // how long a pair is on the screen before it takes an answer
const POLL_MS = 500;
const REPLY_MS = 10000; // a dead tunnel gives no error, only silence

const element = (selector) => document.querySelector(selector);
const buttons = [...document.querySelectorAll("button")];
const undoButton = element("#undo");

let question = null; // the run's latest reply
let connection = "up"; // or "lost", or "outdated" when the address is that of an earlier run
let view = null; // the pair on the screen: { key, clips: "loading" | "shown" | "broken", isSeen }
let lookTimer;
let isSending = false;
let sent = 0;

function statusText() {
  if (connection === "outdated") {
    return "This address belongs to an earlier run. Open the address that the new run prints.";
  }
  const isAllAnswered = question && !question.pair && question.run.answered >= question.run.total;
  if (connection === "lost" && !isAllAnswered) {
    return "No connection to the run. Trying again. If you restarted it, open the new address that it prints.";
  }
  if (connection === "lost" || question.state === "finished") {
    return "All questions are answered. You can close this page.";
  }
  if (question.state === "closing") {
    return `That was the last question of the ${isAllAnswered ? "run" : "round"}. You have a few seconds to undo.`;
  }
  if (question.state === "stopped") return "The run was stopped. Your answers are saved.";
  if (question.state === "waiting") return "Your answers are saved. If the run asks more, the clips will appear here.";
  if (view.clips === "loading") return "Loading the clips…";
  if (view.clips === "broken") return "A clip could not be loaded. Reload the page, or choose “Cannot tell”.";
  return `Pair ${question.round.answered + 1} of ${question.round.total} in this round`;
}

function isAllowed(button) {
  if (connection !== "up" || isSending) return false;
  if (button === undoButton) return Boolean(question?.last);
  return Boolean(view?.isSeen) && (view.clips === "shown" || button.value === "skip");
}

// Writing the same text again would clear a selection, and make a screen reader repeat it.
function write(selector, text) {
  if (element(selector).textContent !== text) element(selector).textContent = text;
}

function render() {
  if (question) {
    const { answered, total } = question.run;
    element("#goal").hidden = !question.goal;
    write("#goal bdi", question.goal ?? "");
    write("#progress", `${answered} of ${total} answered`);
    Object.assign(element("progress"), { max: total, value: answered });
  }
  write("#status", statusText());
  for (const button of buttons) button.setAttribute("aria-disabled", !isAllowed(button));
}

function startLook() {
  clearTimeout(lookTimer);
  if (!view) return;
  view.isSeen = false;
  if (view.clips === "loading" || document.hidden) return;
  lookTimer = setTimeout(() => {
    view.isSeen = true;
    render();
  }, LOOK_MS);
}

// Both clips appear at once, and never beside a clip of the previous pair.
async function load(pair) {
  const loading = view;
  const images = ["left", "right"].map((side, index) =>
    Object.assign(new Image(), { id: side, alt: `The ${side} clip`, src: `${pair[index]}.gif` }),
  );
  const results = await Promise.allSettled(images.map((image) => image.decode()));
  if (view !== loading) return;
  view.clips = results.every((each) => each.status === "fulfilled") ? "shown" : "broken";
  element("main").replaceChildren(...images);
  startLook();
  render();
}

function show(reply) {
  connection = reply.connection;
  question = reply.question ?? question;
  const pair = reply.question?.pair;
  // The count tells two questions apart that have the same clips.
  const key = pair ? `${question.round.answered} ${pair}` : undefined;
  if (key !== view?.key) {
    clearTimeout(lookTimer);
    element("main").replaceChildren();
    view = pair ? { key, clips: "loading", isSeen: false } : null;
    if (pair) load(pair);
  }
  render();
}

async function request(path, options) {
  try {
    const response = await fetch(path, { ...options, signal: AbortSignal.timeout(REPLY_MS) });
    if (response.status === 403 || response.status === 404) return { connection: "outdated" };
    if (response.status === 507) return { connection: "up", question, error: await response.text() };
    if (response.ok || response.status === 409) return { connection: "up", question: await response.json() };
  } catch {
    // The run cannot be reached, or its reply was cut off.
  }
  return { connection: "lost" };
}

async function poll() {
  const sentBefore = sent;
  const reply = await request("question");
  // A reply that overlaps an answer may describe the time before it.
  if (!isSending && sent === sentBefore) show(reply);
  setTimeout(poll, POLL_MS);
}

function faultText(reply, isUndo) {
  if (reply.connection === "lost") {
    return `The run did not confirm that ${isUndo ? "undo" : "answer"}. The count shows whether it arrived.`;
  }
  if (reply.connection === "outdated" || reply.error) {
    return `${isUndo ? "Nothing was undone." : "That answer was not saved."} ${reply.error ?? ""}`;
  }
  return reply.question.refusal;
}

async function press(button) {
  const isUndo = button === undoButton;
  if (!isAllowed(button)) {
    // Otherwise a stream of presses would get through as soon as the wait is over.
    if (!isUndo && !view?.isSeen) startLook();
    return;
  }
  isSending = true;
  render();
  const said = isUndo ? { pair: question.last } : { pair: question.pair, answer: button.value };
  const reply = await request(isUndo ? "undo" : "answer", { method: "POST", body: JSON.stringify(said) });
  isSending = false;
  sent += 1;
  write("#fault", faultText(reply, isUndo));
  show(reply);
}

for (const button of buttons) {
  // A click comes on release, which may be long after a press that was meant for another pair.
  let down = null;
  const noteDown = () => (down = { view, wasAllowed: isAllowed(button) });
  button.addEventListener("pointerdown", noteDown);
  button.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    if (event.repeat) event.preventDefault();
    else noteDown();
  });
  button.addEventListener("click", (event) => {
    const beganTooEarly = down && (down.view !== view || !down.wasAllowed) && isAllowed(button);
    const isDoubleClick = event.detail > 1;
    down = null;
    if (!beganTooEarly && !isDoubleClick) press(button);
  });
}

document.addEventListener("keydown", (event) => {
  const button = buttons.find((each) => each.dataset.keys.split(" ").includes(event.key));
  const isBrowserShortcut = event.altKey || ((event.ctrlKey || event.metaKey) && event.key !== "z");
  if (!button || isBrowserShortcut) return;
  event.preventDefault();
  if (!event.repeat) press(button);
});

document.addEventListener("visibilitychange", () => {
  startLook();
  if (question) render();
});

poll();
