const element = (selector) => document.querySelector(selector);
const buttons = [...document.querySelectorAll("button")];
let pair = null;
let isShown = false;
let isSending = false;
let answers = 0;

// Nobody can judge clips that have not appeared yet.
async function load(names) {
  const images = [element("#left"), element("#right")];
  const enable = (isOn) => {
    isShown = isOn;
    for (const button of buttons) button.disabled = !isOn && button.value !== "skip";
  };
  enable(false);
  images.forEach((image, index) => (image.src = `${names[index]}.gif`));
  const loaded = await Promise.allSettled(images.map((image) => image.decode()));
  if (String(names) !== String(pair)) return;
  enable(loaded.every((each) => each.status === "fulfilled"));
  if (!isShown) element("#fault").textContent = "A clip could not be loaded. Reload the page, or skip the pair.";
}

function show(question) {
  if (question.pair && String(question.pair) !== String(pair)) {
    load(question.pair);
  }
  pair = question.pair;
  element("main").hidden = !pair;
  element("#status").textContent = pair
    ? `${question.waiting} left in this round`
    : "The agent is training. The next clips will appear here.";
}

async function poll() {
  const answersBefore = answers;
  try {
    const question = await (await fetch("question")).json();
    if (!isSending && answers === answersBefore) show(question);
  } catch {
    show({ pair: null });
    element("#status").textContent = "The run has ended. Your answers are saved.";
  }
  setTimeout(poll, 1000);
}

async function send(answer) {
  if (!pair || isSending || (!isShown && answer !== "skip")) return;
  isSending = true;
  answers += 1;
  try {
    const response = await fetch("answer", { method: "POST", body: JSON.stringify({ pair, answer }) });
    if (!response.ok && response.status !== 409) throw new Error(await response.text());
    show(await response.json());
    element("#fault").textContent = response.ok ? "" : "That pair had been answered already.";
  } catch (error) {
    element("#fault").textContent = `That answer was not saved. ${error.message}`;
  }
  isSending = false;
}

for (const button of buttons) button.addEventListener("click", () => send(button.value));
document.addEventListener("keydown", (event) => {
  const button = buttons.find((each) => each.dataset.key === event.key);
  if (!button || event.repeat || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  send(button.value);
});
poll();
