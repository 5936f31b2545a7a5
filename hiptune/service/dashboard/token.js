// The tokens that this tab keeps, and the dialog that asks for one.

const KEY = "hiptune.tokens";
const dialog = document.querySelector("dialog");
const forget = document.getElementById("forget");
let round = {};

/** The last one to be accepted comes first. There may be two, since tuning and deleting take different ones. */
export const keptTokens = () => JSON.parse(sessionStorage.getItem(KEY)) ?? [];

export function keepToken(token) {
  sessionStorage.setItem(KEY, JSON.stringify([...new Set([token, ...keptTokens()])]));
  forget.hidden = false;
}

/** Gives the way to ask, should a call that is sent now be refused. Calls sent between two answers share a question. */
export function tokenQuestion() {
  const sent = round;
  return (reason) => (sent.answer ??= ask(reason));
}

/** The typed token, or null. */
function ask(reason) {
  return new Promise((resolve) => {
    const input = document.getElementById("token");
    document.getElementById("token-reason").textContent = reason;
    dialog.returnValue = "";
    dialog.onclose = () => {
      resolve(dialog.returnValue ? input.value.trim() : null);
      input.value = "";
      round = {};
    };
    dialog.showModal();
  });
}

forget.hidden = !keptTokens().length;
forget.onclick = () => {
  sessionStorage.removeItem(KEY);
  location.reload();
};
