const element = (selector) => document.querySelector(selector);
const buttons = [...document.querySelectorAll("button")];
let pair = null;
let isSending = false;
let answers = 0;

function show(question) {
  if (question.pair && String(question.pair) !== String(pair)) {
    [element("#left").src, element("#right").src] = question.pair.map((name) => `${name}.gif`);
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
  if (!pair || isSending) return;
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
