// Before a take: who, under which conditions, every reason not to start, and the count.

import { $, ask, complain, h, show } from "./dom.js";
import { Refusal, post } from "./link.js";

const COUNTDOWN_S = 3;
const FORCE_HINT = "To record regardless, add --force.";

/** Shows the seconds that are left, in a dialog. Resolves to true if they ran out before it was closed. */
export function countdown(title, text, seconds, buttons) {
  const figure = h("div.countdown", {}, Math.ceil(seconds));
  const closed = ask(title, h("div", {}, text && h("p.instruction", {}, text), figure), buttons);
  const [dialog, endMs] = [figure.closest("dialog"), performance.now() + seconds * 1000];
  const timer = setInterval(() => {
    const leftS = (endMs - performance.now()) / 1000;
    if (leftS > 0) figure.textContent = Math.ceil(leftS);
    else dialog.close("over");
  }, 50);
  return { dialog, ranOut: closed.then((how) => (clearInterval(timer), how === "over")) };
}

export function runStart(link) {
  const form = $("#setup");
  let [isBusy, lastSeen] = [false, null];

  async function start(force) {
    const names = { participant: $("#participant").value.trim(), session: $("#session").value.trim(), force };
    const given = [...$("#conditions").querySelectorAll("[name]")].filter((field) => field.value.trim());
    const conditions = Object.fromEntries(given.map((field) => [field.name, field.value]));
    try {
      await post("do/preflight", { ...names, starts_in_s: COUNTDOWN_S });
      const title = `Participant ${names.participant}, session ${names.session}`;
      const { ranOut } = countdown(title, "", COUNTDOWN_S, { cancel: "Cancel" });
      if (await ranOut) await post("do/start", { ...names, conditions });
    } catch (error) {
      if (!(error instanceof Refusal)) return complain(error.message);
      const lines = error.message.replace(/^not started:\s*/, "").split("\n");
      const reasons = h("ul", {}, lines.filter((line) => line !== FORCE_HINT).map((line) => h("li", {}, line)));
      const buttons = { back: "Go back", ...(lines.includes(FORCE_HINT) && { force: "Start regardless" }) };
      if ((await ask("Not started", reasons, buttons)) === "force") await start(true);
    }
  }

  function update() {
    if (!link.view) return;
    const { take, last_take: last, study } = link.view;
    form.hidden = Boolean(take);
    $("#start").disabled = isBusy || Boolean(link.trouble);
    $("#start").textContent = isBusy ? "Checking…" : "● Start take";
    const options = (values) => values.map((value) => h("option", { value }, value));
    show($("#roster"), study.roster, options);
    show($("#sessions"), study.sessions, options);
    show($("#conditions"), study.conditions, (conditions) =>
      Object.entries(conditions).map(([name, allowed]) =>
        h("label", {}, name, allowed.length ? h("select", { name }, options(["", ...allowed])) : h("input", { name })),
      ),
    );
    if (last && last.take_id + last.session !== lastSeen && !take) {
      lastSeen = last.take_id + last.session;
      $("#participant").value = last.participant;
      $("#session").value = following(last.session, study.sessions);
    }
  }

  form.onsubmit = async (event) => {
    event.preventDefault();
    if (isBusy) return;
    isBusy = true;
    update();
    await start(false);
    isBusy = false;
  };
  link.on(update);
}

function following(session, planned) {
  if (session.includes(".aborted-")) return session.split(".aborted-")[0];
  if (planned.includes(session)) return planned[planned.indexOf(session) + 1] ?? "";
  return /^\d+$/.test(session) ? String(Number(session) + 1).padStart(session.length, "0") : "";
}
