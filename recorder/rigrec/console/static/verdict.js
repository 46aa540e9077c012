// After a take: what it holds, what to do again, and the questionnaire.

import { $, clock, complain, count, h, setText, show } from "./dom.js";
import { post } from "./link.js";

// The tone and sign for each value of `completeness`, which the daemon computes.
const STYLES = {
  complete: ["ok", "✓"],
  unverified: ["off", "?"],
  "not yet checked": ["off", "…"],
  incomplete: ["bad", "✕"],
  "could not check": ["bad", "?"],
};

export function runVerdict(link) {
  link.on(() => {
    if (link.trouble) return;
    const { take, last_take: last, refills, study } = link.view;
    $("#after").hidden = Boolean(take) || !last;
    if (!last) return;
    show($("#verdict"), [last, refills], () => verdict(last, refills));
    show($("#questionnaire"), [last.take_id, study.questionnaire], () => questionnaire(last.take_id, study.questionnaire));
  });
}

function verdict(last, refills) {
  const streams = Object.entries(last.streams);
  const warnings = [
    ...last.faults.map((fault) => `Fault: ${fault}`),
    ...last.unreached.map((host) => `Host ${host} stops when it is back.`),
    ...(last.redo ?? []).map(({ label, reasons }) => `Redo ${label}: ${reasons.join("; ")}.`),
    ...(last.not_done?.length ? [`Not done: ${last.not_done.join(", ")}.`] : []),
    ...streams
      .filter(([, s]) => s.completeness === "incomplete")
      .map(([name, s]) => `${name}: ${s.completeness} (${s.causes.join(", ")}). ${s.completeness_reason}`),
    ...streams.flatMap(([name, s]) => s.notices.map((notice) => `${name}: ${notice}`)),
    ...streams.flatMap(([name, s]) => Object.keys(s.bad_signal).map((fault) => `${name} was ${fault} at times.`)),
  ];
  const isRefilling = (device) => refills.some((refill) => refill.device === device);
  const remarks = [
    ...last.to_refill.map(({ device }) =>
      isRefilling(device) ? `Refilling ${device} from its memory: keep it on and in range.` : `Refill ${device} with \`rigrec recover\`.`,
    ),
    ...streams.filter(([, s]) => s.refilled).map(([name, s]) => `${name}: ${count(s.refilled)} samples refilled.`),
    ...last.unverified_notes,
    ...(last.provisional ? [`${last.redo ? "Further activities" : "Activities"} to redo: ${last.completeness}.`] : []),
  ];
  const needsLook = warnings.length > 0 && ["complete", "unverified"].includes(last.completeness);
  const [tone, sign] = needsLook ? ["warn", "!"] : STYLES[last.completeness];
  $("#verdict").dataset.tone = tone;
  const word = last.completeness[0].toUpperCase() + last.completeness.slice(1);
  const length = last.duration_s ? `, ${clock(last.duration_s)}` : "";
  return [
    h("h3", {}, `${sign} ${word}${needsLook ? ", but needs a look" : ""}`),
    h("p", {}, `Participant ${last.participant}, session ${last.session}${length}. ${last.completeness_reason}`),
    h("ul", {}, [...warnings, ...remarks].map((line) => h("li", {}, line))),
    h("a", { href: "report", target: "_blank" }, "Open the report"),
  ];
}

function questionnaire(take_id, questions) {
  if (!Object.keys(questions).length) return [];
  const inputs = Object.entries(questions).map(([name, { choices, range }]) => {
    if (choices.length) return h("select", { name }, ["", ...choices].map((value) => h("option", { value }, value)));
    if (!range) return h("textarea", { name, rows: 2, maxLength: 10000 });
    return h("input", { name, type: "number", step: "any", min: range[0], max: range[1], placeholder: `${range[0]} to ${range[1]}` });
  });
  const save = h("button", {}, "Save answers");
  const onsubmit = (event) => {
    event.preventDefault();
    const given = inputs.filter((input) => input.value.trim());
    if (!given.length) return setText(save, "Answer a question first");
    post("do/answer", { take_id, values: Object.fromEntries(given.map((input) => [input.name, input.value])) }).then(
      () => setText(save, "✓ Answers saved"),
      (error) => complain(error.message),
    );
  };
  const fields = inputs.map((input) => h("label", {}, questions[input.name].text, input));
  return h("form.stack", { onsubmit, oninput: () => setText(save, "Save answers") }, h("h2", {}, "Questionnaire"), fields, save);
}
